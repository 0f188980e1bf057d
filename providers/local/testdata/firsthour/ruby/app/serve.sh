exec ruby -r greet -r socket -e '
Socket.tcp_server_loop("0.0.0.0", 3000) { |client| client.readpartial(4096); client.write("HTTP/1.0 200 OK\r\n\r\n", WORD); client.close }'

// The server uses bare sockets, since a new sandbox would take long to compile net/http.
package main

import (
	"syscall"

	"example.com/greet"
)

func main() {
	listener, _ := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if syscall.Bind(listener, &syscall.SockaddrInet4{Port: 3000}) != nil || syscall.Listen(listener, 8) != nil {
		panic("cannot listen")
	}
	for {
		client, _, _ := syscall.Accept(listener)
		syscall.Read(client, make([]byte, 4096))
		syscall.Write(client, []byte("HTTP/1.0 200 OK\r\n\r\n"+greet.Word))
		syscall.Close(client)
	}
}

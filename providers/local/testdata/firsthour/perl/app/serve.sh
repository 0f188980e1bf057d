exec perl -MGreet -MIO::Socket::INET -e '
my $listener = IO::Socket::INET->new(LocalPort => 3000, Listen => 8) or die;
while (my $client = $listener->accept) { sysread $client, my $request, 4096; print $client "HTTP/1.0 200 OK\r\n\r\n", Greet::word }'

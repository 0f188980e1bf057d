package sandboxtest

import (
	"fmt"
	"net"
	"os"
	"syscall"
)

// ListenName is a command, once [InstallSelf] has installed it. "listen PORT" prints "listening" when it has that port of loopback,
// and holds it until it is killed. With a file's name after the port, it also creates that file.
const ListenName = "listen"

func init() {
	if os.Args[0] != ListenName {
		return
	}
	fmt.Fprintln(os.Stderr, listen(os.Args[1], os.Args[2:]))
	syscall.Exit(1)
}

func listen(port string, files []string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		return err
	}
	fmt.Println("listening")
	for _, file := range files {
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			return err
		}
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		conn.Close()
	}
}

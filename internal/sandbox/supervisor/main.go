package supervisor

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

func init() {
	confine.TakeOver(supervisorName, supervise)
	confine.TakeOver(proxyName, serveProxy)
}

// supervise serves until it is told to stop, its deadline passes or its
// directory is deleted. Its goroutines end with the process.
func supervise() error {
	syscall.CloseOnExec(listenerFD)
	syscall.CloseOnExec(lockFD)
	if err := harden(); err != nil {
		return err
	}
	if len(os.Args) > 1 {
		if err := confine.AwaitEntry(os.Args[1]); err != nil {
			return err
		}
	}
	var config settings
	if err := readJSON(os.Stdin, &config); err != nil {
		return fmt.Errorf("the worker died before it had sent the settings: %w", err)
	}
	if config.Landlock != nil {
		if err := confine.Restrict(*config.Landlock); err != nil {
			return fmt.Errorf("confine the sandbox's files: %w", err)
		}
	}
	if err := seedHome(config); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if os.Getpid() == 1 {
		signal.Notify(make(chan os.Signal, 1)) // Otherwise any process inside could end the sandbox.
	} else {
		var unregister func()
		ctx, unregister = signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
		defer unregister()
	}
	s := &server{settings: config, children: newReaper(), runs: map[string]*run{}, stop: stop}
	if config.Proxy != "" {
		inside, err := net.Listen("tcp", config.Proxy)
		if err != nil {
			return err
		}
		s.proxyListener = inside.(*net.TCPListener)
	}
	go func() {
		defer stop()
		_ = (&http.Server{Handler: s.routes(), ReadHeaderTimeout: time.Minute}).Serve(listener)
	}()

	if config.Exact != nil && os.Getpid() == 1 {
		go s.govern(ctx)
	}
	// Polling the wall clock keeps the deadline true across a suspend.
	for wait.Sleep(ctx, 2*time.Second) == nil {
		var lock syscall.Stat_t
		if time.Now().After(config.Deadline) || (syscall.Fstat(lockFD, &lock) == nil && lock.Nlink == 0) {
			break
		}
	}
	s.children.killAll()
	return nil
}

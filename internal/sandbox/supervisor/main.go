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

// supervise is the main function of a supervisor's process. It serves until it is told to stop,
// its deadline passes or its directory is deleted. Its goroutines end with the process.
func supervise() error {
	config, err := enterSandbox()
	if err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if os.Getpid() == 1 {
		signal.Notify(make(chan os.Signal, 1)) // Ignore all signals, or any process inside could end the sandbox.
	} else {
		var unregister func()
		ctx, unregister = signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
		defer unregister()
	}
	s, err := newServer(config, stop)
	if err != nil {
		return err
	}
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
	go s.guard.run(ctx)

	awaitEnd(ctx, config.Deadline)
	s.children.killAll()
	return nil
}

// enterSandbox reads the settings, restricts this process as they say, and fills the sandbox's home.
func enterSandbox() (settings, error) {
	syscall.CloseOnExec(listenerFD)
	syscall.CloseOnExec(lockFD)
	if err := harden(); err != nil {
		return settings{}, err
	}
	if len(os.Args) > 1 {
		if err := confine.AwaitEntry(os.Args[1]); err != nil {
			return settings{}, err
		}
	}
	var config settings
	if err := readJSON(os.Stdin, &config); err != nil {
		return settings{}, fmt.Errorf("the worker died before it had sent the settings: %w", err)
	}
	_ = passOn(marker{lockLimit: config.StrayMarker}) // It fails only under a lower hard limit, and a sandbox works without it.
	if config.Landlock != nil {
		if err := confine.Restrict(*config.Landlock); err != nil {
			return settings{}, fmt.Errorf("confine the sandbox's files: %w", err)
		}
	}
	return config, seedHome(config.Home, config.HomeFiles)
}

// awaitEnd returns once ctx ends, the deadline passes or the sandbox's lock file is deleted.
// It polls the wall clock, because a timer does not count the time for which the machine is suspended.
func awaitEnd(ctx context.Context, deadline time.Time) {
	for wait.Sleep(ctx, 2*time.Second) == nil {
		var lock syscall.Stat_t
		deleted := syscall.Fstat(lockFD, &lock) == nil && lock.Nlink == 0
		if deleted || time.Now().After(deadline) {
			return
		}
	}
}

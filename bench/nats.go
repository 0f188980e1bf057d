package main

import (
	"errors"
	"fmt"
	"net/http"
	_ "net/http/pprof"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
)

// durability is how often JetStream syncs its files.
type durability string

const (
	syncAlways durability = "always"
	syncSecond durability = "1s"
)

const tenant, password = "bench", "bench"

// natsServer is one node with the configuration that agentmesh ships.
type natsServer struct {
	*process
	address string
}

func (s natsServer) url(user string) string {
	return "nats://" + user + ":" + password + "@" + s.address
}

// startNATS returns a server, and JetStream in the mesh's account.
func (l *lab) startNATS(sync durability) (s natsServer, _ jetstream.JetStream, _ error) {
	s.address = freeAddress()
	config, err := natsconf.Config{
		Listen: s.address, StoreDir: l.dir, StoreKey: password, MeshPassword: password,
		Tenants: []natsconf.Tenant{{Name: tenant, Password: password}},
	}.Render()
	if err != nil {
		return s, nil, err
	}
	before, after, found := strings.Cut(config, "sync_interval: always")
	if !found {
		return s, nil, errors.New("the shipped configuration no longer says how often it syncs")
	}
	path, admin := filepath.Join(l.dir, "nats.conf"), freeAddress()
	if err := os.WriteFile(path, fmt.Appendf(nil, "%ssync_interval: %q%s", before, sync, after), 0o600); err != nil {
		return s, nil, err
	}
	if s.process, err = l.start("nats", l.role("nats", path, admin), listening(admin)); err != nil {
		return s, nil, err
	}
	s.admin = admin
	conn, err := l.connect(s.url(natsconf.MeshUser))
	if err != nil {
		return s, nil, err
	}
	js, err := jetstream.New(conn)
	return s, js, err
}

func (l *lab) connect(url string) (*nats.Conn, error) {
	conn, err := nats.Connect(url)
	if err == nil {
		l.onClose(conn.Close)
	}
	return conn, err
}

func serveNATS(args []string) error {
	options, err := server.ProcessConfigFile(args[0])
	if err != nil {
		return err
	}
	node, err := server.NewServer(options)
	if err != nil {
		return err
	}
	node.Start()
	if !node.ReadyForConnections(waitTimeout) {
		return errors.New("NATS did not start")
	}
	return http.ListenAndServe(args[1], nil)
}

package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsx/embedded"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// startNATS starts the server on the directory's store, which it first encrypts if that is plain.
func startNATS(ctx context.Context, config Config, saved savedState, reserve embedded.Reserve) (*embedded.Keeper, error) {
	key, err := loadStoreKey(config.Dir)
	if err != nil {
		return nil, err
	}
	keeper, err := listen(config.NATSPort, saved.NATSPort, "--nats-port", func(port int) (*embedded.Keeper, error) {
		address, err := probePort(port)
		if err != nil {
			return nil, err
		}
		// This cannot be undone, so it comes after a taken port has been refused.
		if err := embedded.Encrypt(ctx, config.Dir, key); err != nil {
			return nil, err
		}
		return embedded.StartKeeper(natsconf.Config{
			Listen: address, StoreDir: config.Dir, StoreKey: key,
			MeshPassword: saved.MeshPassword, Tenants: []natsconf.Tenant{{Name: Tenant, Password: saved.TenantPassword}},
		}, reserve, *zerolog.Ctx(ctx))
	})
	if errors.Is(err, embedded.ErrWrongKey) {
		return nil, fmt.Errorf("%w; restore %s", err, filepath.Join(config.Dir, storeKeyFile))
	}
	return keeper, err
}

// probePort returns the address to give NATS for a port that is free. NATS listens only after recovering its store, so
// this saves a recovery if the port is taken. Another program can still take the port in between.
func probePort(port int) (string, error) {
	if port == 0 {
		return loopback(-1), nil // To NATS, 0 means its default.
	}
	probe, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return "", err
	}
	return loopback(port), probe.Close()
}

// loadStoreKey returns the key of the store's files, which it makes unless the store already needs one.
func loadStoreKey(dir string) (string, error) {
	path := filepath.Join(dir, storeKeyFile)
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if key := strings.TrimSpace(string(jsonx.TrimSpace(content))); key != "" {
		return key, nil
	}
	if embedded.Encrypted(dir) {
		const message = "%s is missing or empty, and the store does not open without it; " +
			"restore it, or start afresh in another directory"
		return "", fmt.Errorf(message, path)
	}
	key := newKey()
	return key, writeFile(dir, storeKeyFile, []byte(key+"\n"))
}

// reportFullDisk tells the roles, in this process and in others, for as long as the keeper finds the disk full.
func reportFullDisk(ctx context.Context, keeper *embedded.Keeper, conn *nats.Conn) (stop func()) {
	report := func(context.Context) {
		if keeper.Full() {
			jsio.ReportFull(conn)
		}
	}
	report(ctx)
	return wait.Every(ctx, 200*time.Millisecond, report)
}

package main

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers/local"
)

const sandboxesPerRound = 20

func benchLocal(l *lab) error {
	const ours, bubblewrap = "Sandbox: agentmesh local", "Sandbox: bubblewrap"
	err := l.inTurn(func(l *lab) error {
		m, err := l.startLocalMesh(syncAlways)
		if err != nil {
			return err
		}
		var made []string
		err = l.latency(ours, sandboxesPerRound, func() error {
			request := contract.CreateRequest{Provider: local.Name, Input: contract.CreateInput{IdempotencyKey: rand.Text()}}
			reply, err := m.Create(l.ctx, request)
			made = append(made, reply.Environment.ID)
			return err
		})
		return errors.Join(err, each(len(made), 4, func(i int) error {
			_, err := m.Destroy(l.ctx, made[i])
			return err
		}))
	}, func(l *lab) error {
		if err := require("bwrap", "install Debian's bubblewrap"); err != nil {
			return err
		}
		return l.latency(bubblewrap, sandboxesPerRound, func() error {
			return l.command("bwrap", "--unshare-all", "--ro-bind", "/", "/",
				"--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "true").Run()
		})
	})
	l.compare("Time to a local sandbox, against bubblewrap", ours, bubblewrap, atMost, 5)
	return err
}

func benchIdle(l *lab) error {
	cmd := l.command(filepath.Join(l.bin, "agentmesh"), "dev", "--data", l.dir, "--nats-port", "0", "--http-port", "0")
	dev, err := l.start("dev", cmd, func() bool {
		_, err := os.Stat(filepath.Join(l.dir, "dev.json"))
		return err == nil
	})
	if err != nil {
		return err
	}
	if err := l.sleep(15 * time.Second); err != nil {
		return err
	}
	l.judge("Memory of an idle dev", dev.resident()/1e6, atMost, 100, " MB")
	return nil
}

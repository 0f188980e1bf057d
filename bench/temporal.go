package main

import (
	"context"
	"crypto/rand"
	"log/slog"
	"path/filepath"
	"time"

	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

func createSandbox(context.Context, []byte) error { return nil }

func provision(ctx workflow.Context, input []byte) error {
	return workflow.ExecuteActivity(workflow.WithStartToCloseTimeout(ctx, time.Minute), createSandbox, input).Get(ctx, nil)
}

// temporalCreates measures a keyed workflow of one activity, from its start to its result.
func temporalCreates(name string) func(*lab) error {
	return func(l *lab) error {
		if err := require("temporal", "install conda-forge's temporalio-cli"); err != nil {
			return err
		}
		address := freeAddress()
		var conn temporal.Client
		cmd := l.command("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", portOf(address),
			"--db-filename", filepath.Join(l.dir, "temporal.db"),
			"--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL")
		options := temporal.Options{HostPort: address, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))}
		_, err := l.start("temporal", cmd, func() bool {
			var err error
			conn, err = temporal.DialContext(l.ctx, options)
			return err == nil
		})
		if err != nil {
			return err
		}
		defer conn.Close()
		const queue, pollers = "creates", 16
		w := worker.New(conn, queue, worker.Options{
			MaxConcurrentWorkflowTaskPollers: pollers, MaxConcurrentActivityTaskPollers: pollers,
		})
		w.RegisterWorkflow(provision)
		w.RegisterActivity(createSandbox)
		if err := w.Start(); err != nil {
			return err
		}
		defer w.Stop()
		return l.rate(name, "creates", func() (int, error) {
			return closedLoop(inFlight, func(int) error {
				start := temporal.StartWorkflowOptions{ID: rand.Text(), TaskQueue: queue}
				run, err := conn.ExecuteWorkflow(l.ctx, start, provision, requestBody)
				if err != nil {
					return err
				}
				return run.Get(l.ctx, nil)
			})
		})
	}
}

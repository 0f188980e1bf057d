package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// startRedis returns the address of a server that syncs its log once a second.
func (l *lab) startRedis() (string, error) {
	if err := require("redis-server", "install Debian's redis-server"); err != nil {
		return "", err
	}
	address := freeAddress()
	_, err := l.start("redis", l.command("redis-server", "--bind", "127.0.0.1", "--port", portOf(address), "--dir", l.dir,
		"--appendonly", "yes", "--appendfsync", "everysec", "--save", "", "--auto-aof-rewrite-percentage", "0"), listening(address))
	return address, err
}

func redisAppends(name string, perWrite int) func(*lab) error {
	return func(l *lab) error {
		address, err := l.startRedis()
		if err != nil {
			return err
		}
		streams := redis.NewClient(&redis.Options{Addr: address, PoolSize: inFlight})
		defer streams.Close()
		return l.appends(name, perWrite, func(turn int) error {
			_, err := streams.Pipelined(l.ctx, func(write redis.Pipeliner) error {
				for n := range perWrite {
					write.XAdd(l.ctx, &redis.XAddArgs{Stream: strconv.Itoa(turn), Values: []any{"event", newEvent(n)}})
				}
				return nil
			})
			return err
		})
	}
}

// startDurableStreams returns the URLs of n new streams, on a server that syncs every append.
func (l *lab) startDurableStreams(n int) ([]string, error) {
	const remedy = "install Node, and run npm ci in bench"
	if _, err := os.Stat("node_modules/@durable-streams/server"); err != nil {
		return nil, missingPeer("@durable-streams/server is missing: " + remedy)
	}
	if err := require("node", remedy); err != nil {
		return nil, err
	}
	address := freeAddress()
	cmd := l.command("node", "durable-streams.js", portOf(address), l.dir)
	if _, err := l.start("durable-streams", cmd, listening(address)); err != nil {
		return nil, err
	}
	urls := make([]string, n)
	return urls, each(n, 1, func(i int) error {
		urls[i] = fmt.Sprint("http://", address, "/turn-", i)
		return fetch(l.ctx, http.MethodPut, urls[i], nil, io.Discard)
	})
}

func durableStreamsAppends(name string, perWrite int) func(*lab) error {
	return func(l *lab) error {
		urls, err := l.startDurableStreams(inFlight)
		if err != nil {
			return err
		}
		return l.appends(name, perWrite, func(turn int) error {
			return fetch(l.ctx, http.MethodPost, urls[turn], eventArray(1, perWrite), io.Discard)
		})
	}
}

package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/centrifugal/centrifuge"
)

// newNode returns a running node whose history is in Redis, without which a restart would lose it.
func newNode(redisAddress string) (*centrifuge.Node, error) {
	node, err := centrifuge.New(centrifuge.Config{})
	if err != nil {
		return nil, err
	}
	shard, err := centrifuge.NewRedisShard(node, centrifuge.RedisShardConfig{Address: redisAddress})
	if err != nil {
		return nil, err
	}
	broker, err := centrifuge.NewRedisBroker(node, centrifuge.RedisBrokerConfig{Shards: []*centrifuge.RedisShard{shard}})
	if err != nil {
		return nil, err
	}
	node.SetBroker(broker)
	node.OnConnecting(func(context.Context, centrifuge.ConnectEvent) (centrifuge.ConnectReply, error) {
		return centrifuge.ConnectReply{Credentials: &centrifuge.Credentials{}, MaxMessagesInFrame: -1}, nil
	})
	node.OnConnect(func(viewer *centrifuge.Client) {
		viewer.OnSubscribe(func(_ centrifuge.SubscribeEvent, reply centrifuge.SubscribeCallback) {
			reply(centrifuge.SubscribeReply{Options: centrifuge.SubscribeOptions{EnableRecovery: true}}, nil)
		})
	})
	return node, node.Run()
}

func serveCentrifuge(args []string) error {
	node, err := newNode(args[1])
	if err != nil {
		return err
	}
	// The default timeout of a second can drop viewers while the cores are saturated.
	config := centrifuge.WebsocketConfig{UseWriteBufferPool: true, WriteTimeout: waitTimeout}
	return http.ListenAndServe(args[0], centrifuge.NewWebsocketHandler(node, config))
}

// centrifugeHub publishes from this process, as a worker does from its own.
func centrifugeHub(l *lab, turns int) (h hub, _ error) {
	redisAddress, err := l.startRedis()
	if err != nil {
		return h, err
	}
	publisher, err := newNode(redisAddress)
	if err != nil {
		return h, err
	}
	l.onClose(func() { _ = publisher.Shutdown(l.ctx) }) // Redis is about to end too.
	h.protocol = centrifugeSocket
	for turn := range turns {
		h.topics = append(h.topics, fmt.Sprint("turn-", turn))
	}
	h.startServer = func() (*process, string, error) {
		address := freeAddress()
		p, err := l.start("centrifuge", l.role("centrifuge", address, redisAddress), listening(address))
		return p, "http://" + address, err
	}
	published := 0
	h.pulse = func(count int) error {
		defer func() { published += count }()
		const publishers, history = 512, 10_000
		return each(turns, publishers, func(turn int) error {
			for n := 1; n <= count; n++ {
				data := fmt.Appendf(nil, `"%s"`, newEvent(published+n))
				if _, err := publisher.Publish(h.topics[turn], data, centrifuge.WithHistory(history, time.Hour)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return h, nil
}

package main

import (
	"encoding/json"
	"errors"
	"os"
)

// order is a message to the viewers' process. It connects the viewers to a server, and answers once each of them has
// seen Events events.
type order struct {
	Protocol protocol
	// URL, if it has changed, makes the viewers resume there.
	URL string
	// Topics are assigned to the viewers in rotation.
	Topics          []string
	Viewers, Events int
	// Anew starts with viewers that have seen nothing.
	Anew bool
}

// answer has the delays, in milliseconds, of the first viewer's events since the last order.
type answer struct {
	Delays  []float64
	Problem string
}

// audience is the process in which viewers run.
type audience struct {
	orders  *json.Encoder
	answers *json.Decoder
}

func (l *lab) startAudience() (a audience, _ error) {
	cmd := l.role("viewers")
	in, err := cmd.StdinPipe()
	if err != nil {
		return a, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return a, err
	}
	_, err = l.start("viewers", cmd, func() bool { return true })
	return audience{json.NewEncoder(in), json.NewDecoder(out)}, err
}

func (a audience) follow(o order) (delays []float64, _ error) {
	var reply answer
	if err := a.orders.Encode(o); err != nil {
		return nil, err
	}
	if err := a.answers.Decode(&reply); err != nil {
		return nil, err
	}
	if reply.Problem != "" {
		return nil, errors.New("a viewer: " + reply.Problem)
	}
	return reply.Delays, nil
}

// connecting is how many viewers connect at once.
const connecting = 256

func serveViewers([]string) error {
	var (
		viewers []*viewer
		url     string
	)
	orders, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var o order
		if err := orders.Decode(&o); err != nil {
			return err
		}
		var err error
		fresh := viewers == nil || o.Anew
		if fresh || o.URL != url {
			for _, v := range viewers {
				v.disconnect()
			}
			url = o.URL
			if fresh {
				viewers = make([]*viewer, o.Viewers)
				for i := range viewers {
					viewers[i] = &viewer{
						topic: o.Topics[i%len(o.Topics)], timed: i == 0 && !o.Anew, changed: make(chan struct{}, 1),
					}
				}
			}
			err = each(len(viewers), connecting, func(i int) error { return viewers[i].connect(o) })
		}
		var reply answer
		if err == nil {
			err = each(len(viewers), 1, func(i int) error { return viewers[i].await(o.Events) })
		}
		if err != nil {
			reply.Problem = err.Error()
		} else {
			reply.Delays, viewers[0].delays = viewers[0].delays, nil
		}
		if err := answers.Encode(reply); err != nil {
			return err
		}
	}
}

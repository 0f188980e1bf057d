package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	// maxBodyBytes is more than any reply or event that a bridge sends.
	maxBodyBytes = 2 * contract.MaxMessageBytes
	// streamSilence is how long a stream may be silent before it counts as broken. It spans several of a bridge's
	// default heartbeats.
	streamSilence = 50 * time.Second
)

type httpTransport struct {
	client *http.Client
	base   string
	token  string
}

// check refuses the use of a bridge by a client that has no usable URL for one.
func (t httpTransport) check() error {
	if t.base == "" {
		return ErrNoBridge
	}
	if address := parseURL(t.base); address == nil || !isHTTP(address) {
		return contract.Errorf(contract.InvalidArgument, "the bridge's URL must look like http://host:8080")
	}
	return nil
}

func (t httpTransport) call(ctx context.Context, op string, data []byte) (json.RawMessage, error) {
	response, err := t.send(ctx, http.MethodPost, "/v1/"+op, data)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if err != nil {
		return nil, natsio.ErrNoReply
	}
	return body, nil
}

func (t httpTransport) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, t.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	return t.do(request)
}

// do returns a successful response, or the error that another one stands for.
func (t httpTransport) do(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+t.token)
	response, err := t.client.Do(request)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return nil, contract.Errorf(contract.Unavailable, "cannot reach the bridge: %v", failed)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok { // Its own text has the URL, and any token in that.
		err = failed.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", natsio.ErrNoReply, err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if refusal := refusalIn(text); refusal != nil {
		return nil, refusal
	}
	if response.StatusCode >= http.StatusInternalServerError { // From a proxy whose bridge is down.
		return nil, fmt.Errorf("%w (%s)", natsio.ErrNoReply, response.Status)
	}
	return nil, fmt.Errorf("the server answered %s; check that the URL is a bridge's", response.Status)
}

func refusalIn(text []byte) *contract.Error {
	var body contract.ErrorBody
	if jsonx.Unmarshal(text, &body) == nil && body.Error != nil && body.Error.Code != "" {
		return body.Error
	}
	return nil
}

func (t httpTransport) follow(ctx context.Context, request contract.FollowRequest, receive func(contract.EventPage) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(streamSilence, cancel)
	defer silence.Stop()
	path := "/v1/turns/" + url.PathEscape(request.RunID) + "/events?lastEventId=" + url.QueryEscape(request.LastEventID)
	response, err := t.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		receive(contract.EventPage{Done: true})
		return nil
	}

	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, maxBodyBytes)
	var page contract.EventPage
	// Only the empty line ends an event, so one cut short by a broken connection is dropped.
	failure := false
	for ; lines.Scan(); silence.Reset(streamSilence) {
		silence.Stop() // The time that receive takes is not the bridge's silence.
		line := lines.Bytes()
		if data, ok := bytes.CutPrefix(line, []byte("data: ")); ok {
			page.Events = append(page.Events, bytes.Clone(data))
		}
		if string(line) == "event: error" {
			failure = true
		}
		if len(line) > 0 {
			continue
		}
		if failure && len(page.Events) > 0 {
			if refusal := refusalIn(page.Events[0]); refusal != nil {
				return refusal
			}
			break
		}
		if !receive(page) {
			return nil
		}
		page.Events = nil
	}
	return contract.Errorf(contract.Unavailable, "the bridge's stream broke off")
}

package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
)

// sender makes the requests to one webhook's receiver.
type sender struct {
	hook   model.Webhook
	client *http.Client
}

// newSender returns a sender that dials only what the rules allow, uses no proxy and follows no redirect.
func newSender(hook model.Webhook, rules publicnet.Rules, timeout time.Duration) sender {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		return rules.Dial(ctx, network, []string{host}, port, timeout)
	}
	return sender{hook, &http.Client{
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext: dial, TLSHandshakeTimeout: timeout, DisableCompression: true, MaxResponseHeaderBytes: maxResponseBytes,
			MaxConnsPerHost: maxInFlight, MaxIdleConnsPerHost: maxInFlight, IdleConnTimeout: time.Minute,
		},
	}}
}

func (s sender) close() { s.client.CloseIdleConnections() }

// send makes one attempt. Only the response's status counts.
func (s sender) send(ctx context.Context, delivery model.Delivery) (model.Attempt, error) {
	attempt := model.Attempt{Began: store.Now()}
	request, err := s.sign(ctx, delivery, attempt.Began)
	if err != nil {
		return attempt, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		attempt.Problem = s.describe(err)
		return attempt, ctx.Err()
	}
	defer response.Body.Close()
	// A connection is used again only if its last response was read. The body of a 101 is the bare connection, which has no timeout.
	if response.StatusCode != http.StatusSwitchingProtocols {
		_, _ = io.CopyN(io.Discard, response.Body, maxResponseBytes)
	}

	attempt.Status = response.StatusCode
	switch attempt.Status / 100 {
	case 2:
	case 3:
		attempt.Problem = "the receiver answered with a redirect, which is not followed; put the webhook with the final URL"
	default:
		attempt.Problem = fmt.Sprint("the receiver answered with the status ", attempt.Status)
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // A larger number reads as the largest.
		attempt.RetryAfter = time.Duration(seconds) * time.Second
	}
	return attempt, nil
}

func (s sender) sign(ctx context.Context, delivery model.Delivery, now time.Time) (*http.Request, error) {
	var signatures []string
	for _, secret := range s.hook.Secrets(now) {
		signer, err := standardwebhooks.NewWebhook(secret)
		if err != nil {
			return nil, err
		}
		signature, err := signer.Sign(delivery.About.ID, now, delivery.Body)
		if err != nil {
			return nil, err
		}
		signatures = append(signatures, signature)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.hook.About.URL, bytes.NewReader(delivery.Body))
	if err != nil {
		return nil, errors.New("a stored URL is malformed") // The error of net/url would put the URL in the log.
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "agentmesh")
	request.Header.Set(standardwebhooks.HeaderWebhookID, delivery.About.ID)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return request, nil
}

// describe says why a request got no response. It leaves out the error's own text, which names the mesh's addresses.
func (s sender) describe(err error) string {
	_, ofLookup := errors.AsType[*net.DNSError](err)
	_, ofCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	ofNetwork, _ := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, publicnet.ErrNotPublic):
		return "the receiver's address is private or the mesh's own; the operator can list it in --webhook-allow-private"
	case ofLookup:
		return "the receiver's name could not be resolved"
	case ofCertificate:
		return "the receiver's certificate is expired, for another name, or from an unknown authority"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the receiver refused the connection"
	case ofNetwork != nil && ofNetwork.Timeout():
		return fmt.Sprint("the receiver did not answer within ", s.client.Timeout)
	default:
		return "the connection failed, or the response was malformed or had too large a header"
	}
}

package gateway

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	redacted = "[redacted]"
	// minSecretBytes keeps a value such as "1" from being cut out of every number.
	minSecretBytes = 4
	maxErrorBytes  = 1 << 20
)

// Scrubber removes secrets from what a server sends back.
type Scrubber struct{ *strings.Replacer }

// NewScrubber returns a scrubber for the values of a request's headers.
func NewScrubber(header map[string]string) Scrubber {
	var forms []string
	for _, value := range header {
		_, token, _ := strings.Cut(value, " ") // What follows a scheme, such as Bearer.
		_, password, _ := (&http.Request{Header: http.Header{"Authorization": {value}}}).BasicAuth()
		for _, secret := range []string{strings.TrimSpace(value), strings.TrimSpace(token), password} {
			if len(secret) >= minSecretBytes {
				quoted, _ := json.Marshal(secret) // A string always encodes.
				inJSON := string(quoted[1 : len(quoted)-1])
				forms = append(forms, secret, url.QueryEscape(secret), inJSON, strings.ReplaceAll(secret, "/", `\/`))
			}
		}
	}
	// The longest goes first, in case one secret begins with another.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, redacted)
	}
	return Scrubber{strings.NewReplacer(pairs...)}
}

// ScrubResponse cleans the headers of any reply, and the body of a redirect or
// an error, in which servers often quote the key that they were given.
func (s Scrubber) ScrubResponse(response *http.Response) error {
	for _, values := range response.Header {
		for i, value := range values {
			values[i] = s.Replace(value)
		}
	}
	if response.StatusCode < http.StatusMultipleChoices || response.Body == http.NoBody {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes+1))
	response.Body.Close()
	if err != nil {
		return err
	}
	text := s.Replace(string(body))
	encoding := response.Header.Get("Content-Encoding")
	if len(body) > maxErrorBytes || (encoding != "" && encoding != "identity") {
		text = "agentmesh: the server's error is left out, since it is compressed or too long to check for a key\n"
		response.Header.Del("Content-Encoding")
		response.Header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	replaceBody(response, text)
	return nil
}

// replaceBody gives a reply another body. The caller has closed the old one.
func replaceBody(response *http.Response, text string) {
	response.Body = io.NopCloser(strings.NewReader(text))
	response.ContentLength, response.Trailer = int64(len(text)), nil
	response.Header.Set("Content-Length", strconv.Itoa(len(text)))
}

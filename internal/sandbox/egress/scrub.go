package egress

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

// scrubber removes a route's secrets from text.
type scrubber struct{ *strings.Replacer }

func newScrubber(header map[string]string) scrubber {
	var forms []string
	for _, value := range header {
		_, token, _ := strings.Cut(value, " ") // What follows a scheme, such as Bearer.
		for _, secret := range []string{strings.TrimSpace(value), strings.TrimSpace(token)} {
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
	return scrubber{strings.NewReplacer(pairs...)}
}

// scrubResponse cleans the headers of any reply, and the body of a redirect or
// an error, in which servers often quote the key that they were given.
func (s scrubber) scrubResponse(response *http.Response) error {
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
	response.Body = io.NopCloser(strings.NewReader(text))
	response.ContentLength, response.Trailer = int64(len(text)), nil
	response.Header.Set("Content-Length", strconv.Itoa(len(text)))
	return nil
}

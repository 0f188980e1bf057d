package natsio

import (
	"bytes"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
)

// SecurityOptions returns the options for a credentials file and a file of certificates to trust.
// Either path may be empty.
func SecurityOptions(creds, ca string) (options []nats.Option, _ error) {
	if ca != "" {
		options = append(options, nats.RootCAs(ca))
		if err := options[0](&nats.Options{}); err != nil {
			return nil, err
		}
	}
	if creds == "" {
		return options, nil
	}
	content, err := os.ReadFile(creds)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(content, []byte("NATS USER JWT")) {
		return append(options, nats.UserCredentials(creds)), nil
	}
	seed, err := nats.NkeyOptionFromSeed(creds)
	if err != nil {
		return nil, fmt.Errorf("%s is neither an nkey seed nor a .creds file: %w", creds, err)
	}
	return append(options, seed), nil
}

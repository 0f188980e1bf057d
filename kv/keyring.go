package kv

import (
	"context"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	// formatVersion is the first byte of every sealed value, and the version of the keyring record.
	formatVersion = 1
	keyringKey    = "keyring"
	// MinKeyLength is the shortest deployment key that is accepted.
	MinKeyLength = 32
)

var (
	// ErrWrongKey means that the stored data was sealed under another deployment key.
	ErrWrongKey = errors.New("wrong deployment key")
	// ErrNewerFormat means that the stored data was written by a later release.
	ErrNewerFormat = errors.New("the data was written by a newer release; upgrade this program")
)

// Keyring seals records and computes keyed digests. The keys for both derive from a permanent random secret, which is
// stored wrapped by the deployment key. Changing the deployment key therefore rewraps one record, not all of them.
type Keyring struct {
	sealer    cipher.AEAD
	digestKey []byte
}

// wrapping is the installation's secret under one deployment key.
type wrapping struct {
	KeyID   string `json:"keyId"`
	Wrapped []byte `json:"wrapped"`
}

type keyringRecord struct {
	Version int `json:"version"`
	wrapping
	// Previous lets the former key still open the secret while a new one is being handed out.
	Previous *wrapping `json:"previous,omitzero"`
}

func wrap(deploymentKey string, secret []byte) (wrapping, error) {
	if len(deploymentKey) < MinKeyLength {
		return wrapping{}, fmt.Errorf("the deployment key must be at least %d characters; make one with: openssl rand -hex 32",
			MinKeyLength)
	}
	return wrapping{keyID(deploymentKey), newKeyring([]byte(deploymentKey)).Seal(keyringKey, secret)}, nil
}

func keyID(deploymentKey string) string {
	return newKeyring([]byte(deploymentKey)).Digest("key id")[:8]
}

func (r keyringRecord) unwrap(deploymentKey string) ([]byte, error) {
	if r.Version > formatVersion {
		return nil, ErrNewerFormat
	}
	wrappings := []wrapping{r.wrapping}
	if r.Previous != nil {
		wrappings = append(wrappings, *r.Previous)
	}
	for _, each := range wrappings {
		if secret, err := newKeyring([]byte(deploymentKey)).Open(keyringKey, each.Wrapped); err == nil {
			return secret, nil
		}
	}
	return nil, fmt.Errorf("%w: the data is sealed under the key with id %s, and AGENTMESH_KEY has id %s; "+
		"give every program the original key, or the last that it was rotated to",
		ErrWrongKey, r.KeyID, keyID(deploymentKey))
}

// OpenKeyring unwraps the installation's secret, which the first caller creates.
func OpenKeyring(ctx context.Context, bucket *Bucket, deploymentKey string) (*Keyring, error) {
	secret := make([]byte, 32)
	rand.Read(secret)
	initial, err := wrap(deploymentKey, secret)
	if err != nil {
		return nil, err
	}
	record, err := LoadOrStore(ctx, bucket, keyringKey, keyringRecord{Version: formatVersion, wrapping: initial})
	if err != nil {
		return nil, err
	}
	if secret, err = record.unwrap(deploymentKey); err != nil {
		return nil, err
	}
	return newKeyring(secret), nil
}

// RotateKey wraps the installation's secret under the next key. Afterwards only current and next open it. To retire
// current, rotate from next to itself. It is safe to repeat.
func RotateKey(ctx context.Context, bucket *Bucket, current, next string) error {
	entry, err := bucket.Get(ctx, keyringKey)
	if err != nil {
		return err
	}
	var record keyringRecord
	if err := jsonx.Unmarshal(entry.Value, &record); err != nil {
		return err
	}
	secret, err := record.unwrap(current)
	if err != nil {
		return err
	}
	if record.wrapping, err = wrap(next, secret); err != nil {
		return err
	}
	record.Previous = nil
	if current != next {
		previous, _ := wrap(current, secret) // A key that has opened the secret is long enough.
		record.Previous = &previous
	}
	_, err = bucket.Swap(ctx, keyringKey, jsonx.MustMarshal(record), entry.Revision, 0)
	return err
}

// LoadOrStore returns the unsealed JSON value of a key, after storing initial if there is none.
func LoadOrStore[T any](ctx context.Context, bucket *Bucket, key string, initial T) (value T, err error) {
	for {
		entry, err := bucket.Get(ctx, key)
		if err != nil {
			return value, err
		}
		if entry.Value != nil {
			return value, jsonx.Unmarshal(entry.Value, &value)
		}
		if _, err := bucket.Swap(ctx, key, jsonx.MustMarshal(initial), entry.Revision, 0); !errors.Is(err, ErrConflict) {
			return initial, err
		}
	}
}

func newKeyring(secret []byte) *Keyring {
	const size = chacha20poly1305.KeySize
	keys, err := hkdf.Key(sha256.New, secret, nil, "agentmesh keyring v1", 2*size)
	if err != nil {
		panic(err) // The length is a valid constant.
	}
	// XChaCha20's nonce is long enough that random ones never collide in practice.
	sealer, err := chacha20poly1305.NewX(keys[:size])
	if err != nil {
		panic(err)
	}
	return &Keyring{sealer, keys[size:]}
}

// Seal encrypts a value and binds it to its key, so that it opens nowhere else.
func (k *Keyring) Seal(key string, plain []byte) []byte { return k.AppendSealed(nil, key, plain) }

// AppendSealed appends what Seal would return to a buffer.
func (k *Keyring) AppendSealed(buffer []byte, key string, plain []byte) []byte {
	buffer = append(slices.Grow(buffer, 1+k.sealer.NonceSize()+len(plain)+k.sealer.Overhead()), formatVersion)
	nonce := buffer[len(buffer):][:k.sealer.NonceSize()]
	rand.Read(nonce)
	return k.sealer.Seal(buffer[:len(buffer)+len(nonce)], nonce, plain, []byte(key))
}

// Open undoes Seal.
func (k *Keyring) Open(key string, sealed []byte) ([]byte, error) {
	body := 1 + k.sealer.NonceSize()
	if len(sealed) < body {
		return nil, errors.New("the sealed value is cut short")
	}
	if sealed[0] != formatVersion {
		return nil, ErrNewerFormat
	}
	return k.sealer.Open(nil, sealed[1:body], sealed[body:], []byte(key))
}

// Digest returns 40 hex digits that depend on the parts and on this
// installation. Nobody without the keyring can test a guess against them.
func (k *Keyring) Digest(parts ...string) string {
	mac := hmac.New(sha256.New, k.digestKey)
	mac.Write(lengthPrefixed(parts))
	return fmt.Sprintf("%.20x", mac.Sum(nil))
}

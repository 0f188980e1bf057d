package kv

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
)

// HashLength is the length of a [Hash].
const HashLength = 24

var tokenEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Hash turns any text into a token that is safe in keys and subjects: the
// first 120 bits, in lowercase base32, of SHA-256 over the length-prefixed parts.
func Hash(parts ...string) string {
	sum := sha256.Sum256(lengthPrefixed(parts))
	return tokenEncoding.EncodeToString(sum[:])[:HashLength]
}

func lengthPrefixed(parts []string) (joined []byte) {
	for _, part := range parts {
		joined = append(binary.BigEndian.AppendUint64(joined, uint64(len(part))), part...)
	}
	return joined
}

package service

import (
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model/redact"
)

const (
	// marginBytes is read before what is shown, so that a secret is masked before the text is cut.
	marginBytes = 64 << 10
	// readBytes is also the size from which the script rotates a log, so the two files hold at least this much.
	readBytes = contract.MaxServiceOutput + marginBytes
)

// presentable masks the end of a log, and cuts it to what a reply can hold.
func presentable(output []byte, secrets []string) string {
	masker := redact.New(secrets...)
	text, stream := masker.Write(redact.Stream{}, contract.Text(output))
	held, _ := masker.Flush(stream, true) // The service may be in the middle of printing a secret.
	text += held
	if len(output) == readBytes {
		text = lastBytes(text, len(text)-marginBytes)
	}
	text = lastBytes(text, contract.MaxServiceOutput)
	for {
		fitting, _ := contract.Clip(text, contract.MaxPayloadBytes)
		if len(fitting) == len(text) {
			return text
		}
		text = lastBytes(text, len(fitting)) // Control characters take six bytes each in JSON.
	}
}

// lastBytes returns the whole characters in the last count bytes of valid text.
func lastBytes(text string, count int) string {
	text = text[len(text)-max(0, min(count, len(text))):]
	for text != "" && !utf8.RuneStart(text[0]) {
		text = text[1:]
	}
	return text
}

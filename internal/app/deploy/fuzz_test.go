package deploy

import (
	"testing"
)

func FuzzParseNode(f *testing.F) {
	for _, text := range []string{"nats.example.com", "10.0.0.1:4222", "[::1]:4222", "::1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if node, err := ParseNode(text); err == nil {
			if again, err := ParseNode(node.address(node.Port)); err != nil || again != node || node.RoutePort > 65535 {
				t.Errorf("%+v comes back as %+v, %v", node, again, err)
			}
		}
	})
}

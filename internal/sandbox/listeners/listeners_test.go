package listeners

import (
	"maps"
	"net/netip"
	"testing"
)

func TestParseKeepsWhatListensOnLoopback(t *testing.T) {
	t.Parallel()
	const rest = " 00000000:00000000 00:00000000 00000000  1000 0 "
	table := "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n" +
		"0: 0100007F:1435 00000000:0000 0A" + rest + "11 1\n" +
		"1: 00000000:0BB8 00000000:0000 0A" + rest + "12 1\n" +
		"2: 0200007F:0050 00000000:0000 0A" + rest + "13 1\n" +
		"3: 0100007F:1435 0100007F:9999 01" + rest + "14 1\n" +
		"0: 00000000000000000000000001000000:1F90 00000000000000000000000000000000:0000 0A" + rest + "15 1\n" +
		"1: 0000000000000000FFFF00000100007F:1F91 00000000000000000000000000000000:0000 0A" + rest + "16 1\n" +
		"2: 00000000000000000000000000000000:1F92 00000000000000000000000000000000:0000 0A" + rest + "17 1\n" +
		"4: 01007F:1435 00000000:0000 0A" + rest + "18 1\n" +
		"5: 0100007F:11435 00000000:0000 0A" + rest + "19 1\n" +
		"6: 0100007F:1435 00000000:0000 0A"
	at := netip.MustParseAddrPort
	want := Sockets{
		11: at("127.0.0.1:5173"), 12: at("127.0.0.1:3000"), 15: at("[::1]:8080"), 16: at("127.0.0.1:8081"), 17: at("[::1]:8082"),
	}
	if got := Parse([]byte(table)); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

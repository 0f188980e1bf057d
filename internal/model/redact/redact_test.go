package redact

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestText(t *testing.T) {
	const awkward = "a\"b\\c/<é🚀>\td"
	const authFile = `{"type":"oauth-personal","tokens":{"access_token":"in-the-file"},"note":"sk-0123456789abcdefghij"}`
	long := strings.Repeat("0123456789é", 300)
	masker := New("hunter2-hunter2", " padded-secret\n", "7 bytes", "abcdefgh12", "gh12345678", awkward, authFile,
		"first line\nsecond line", "postgres://app:db-password@db/app", "a-secret-that-is-cut-off", long)
	for _, c := range []struct{ name, text, want string }{
		{"plain", "a hunter2-hunter2 b", "a [secret] b"},
		{"twice", "hunter2-hunter2hunter2-hunter2", "[secret][secret]"},
		{"without its outer white space", "padded-secret!", "[secret]!"},
		{"too short", "7 bytes", "7 bytes"},
		{"only the beginning", "hunter2-hunt", "hunter2-hunt"},
		{"a text that ends as a secret begins", "is a-secret-that-is-cu\n", "is a-secret-that-is-cu\n"},
		{"one secret within the beginning of another", "postgres://app:db-password", "postgres://app:[secret]"},
		{"overlapping", "abcdefgh12345678", "[secret]"},
		{"JSON", `"a\"b\\c/<é🚀>\td"`, `"[secret]"`},
		{"JSON in JSON", `a\\\"b\\\\c/<é🚀>\\td`, "[secret]"},
		{"JSON from Go", `a\"b\\c/\u003cé🚀\u003e\td`, "[secret]"},
		{"JSON from Python", `a\"b\\c/<\u00e9\ud83d\ude80>\td`, "[secret]"},
		{"in a URL", "?k=a%22b%5Cc%2F%3C%C3%A9%F0%9F%9A%80%3E%09d&", "?k=[secret]&"},
		{"from a terminal", "first line\r\nsecond line\r\n", "[secret]\r\n"},
		{"a whole file", authFile + "\n", "[secret]\n"},
		{"the tokens of a file", "oauth-personal in-the-file sk-0123456789abcdefghij", "oauth-personal [secret] [secret]"},
		{"the password of a URL", "app db-password", "app [secret]"},
		{"long", "<" + long + ">", "<[secret]>"},
	} {
		testkit.Equal(t, c.name, masker.Text(c.text), c.want)
	}
	testkit.Equal(t, "no secret", New("short").Text("short"), "short")
	testkit.Equal(t, "a short one in an error", Secrets("short, abc", "short", "abc"), "[secret], abc")
}

func randomText(random *rand.Rand, alphabet string, length int) string {
	letters := []rune(alphabet)
	text := make([]rune, length)
	for i := range text {
		text[i] = letters[random.IntN(len(letters))]
	}
	return string(text)
}

func TestBase64IsMaskedAtAnyAlignmentAndWrap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		secret := randomText(random, "abcXYZ019?>~é", MinBytes+random.IntN(120))
		before := strings.Repeat("u", random.IntN(70))
		encoding := []*base64.Encoding{base64.StdEncoding, base64.URLEncoding}[random.IntN(2)]
		encoded := encoding.EncodeToString([]byte(before + secret + "\n"))
		wrapped := encoded[:min(76, len(encoded))] + "\n" + encoded[min(76, len(encoded)):]

		// What is left encodes the bytes around the secret, and one character at each of its edges.
		left, right, found := strings.Cut(strings.ReplaceAll(New(secret).Text(wrapped), "\n", ""), Mask)
		if !found || len(left) > len(before)*4/3+1 || len(strings.TrimRight(right, "=")) > 3 {
			t.Fatalf("%q after %d bytes is shown as %s%s%s", secret, len(before), left, Mask, right)
		}
	}
}

func TestPiecesGiveTheSameTextAsTheWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		// Few letters make secrets that overlap, repeat and begin one another.
		secrets := []string{randomText(random, "abé", 8), randomText(random, "abé", 8+random.IntN(4))}
		secrets = append(secrets, secrets[0]+"ab")
		masker := New(secrets...)
		var text string
		for range 6 {
			text += randomText(random, "abé ", random.IntN(6)) + secrets[random.IntN(len(secrets))]
		}

		var got, shown string
		var stream Stream
		for rest := []rune(text); len(rest) > 0; {
			count := 1 + random.IntN(min(len(rest), 12))
			shown, stream = masker.Write(stream, string(rest[:count]))
			got, rest = got+shown, rest[count:]
			if !utf8.ValidString(shown) {
				t.Fatalf("a piece of %q splits a character: %q", text, shown)
			}
		}
		shown, _ = masker.Flush(stream, false)
		got += shown
		testkit.Equal(t, fmt.Sprintf("%q with the secrets %q", text, secrets), got, masker.Text(text))
		for _, secret := range secrets {
			if strings.Contains(got, secret) {
				t.Fatalf("%q is in %q", secret, got)
			}
		}
	}
}

func TestLittleIsHeldBack(t *testing.T) {
	masker := New("sk-0123456789")
	shown, stream := masker.Write(Stream{}, "running tests\n")
	testkit.Equal(t, "a line that ends like the start of a secret", shown, "running tests\n")
	shown, stream = masker.Write(stream, "then sk")
	testkit.Equal(t, "an unfinished line", shown, "then ")
	shown, stream = stream.Release()
	testkit.Equal(t, "a release", shown, "sk")
	shown, stream = masker.Write(stream, "-012345")
	testkit.Equal(t, "more of the secret", shown, "")
	shown, stream = stream.Release()
	testkit.Equal(t, "a release of much of the secret", shown, "")
	shown, _ = masker.Write(stream, "6789.")
	testkit.Equal(t, "the rest of the secret", shown, "[secret].")
}

func TestBeginningOfASecretIsMaskedOnlyInATextThatWasCutShort(t *testing.T) {
	masker := New("https://hooks.example.com/services/T0/B0/xyz")
	_, stream := masker.Write(Stream{}, "https://hooks.example.com\n")
	for cutShort, want := range map[bool]string{false: "https://hooks.example.com\n", true: "[secret]\n"} {
		shown, _ := masker.Flush(stream, cutShort)
		testkit.Equal(t, fmt.Sprint("cut short: ", cutShort), shown, want)
	}
}

func TestPasswordThatDecodesToNoTextSplitsNoCharacter(t *testing.T) {
	masker := New("postgres://app:%a9Xk29fjq1@db/app")
	shown, _ := masker.Write(Stream{}, "café")
	testkit.Equal(t, "other text", shown, "café")
	testkit.Equal(t, "the password as it is written", masker.Text("is %a9Xk29fjq1."), "is [secret].")
}

func TestErrorKeepsItsClass(t *testing.T) {
	ctx := With(With(t.Context(), "the-api-key"), "another-one")
	err := Error(ctx, fmt.Errorf("the-api-key: %w", io.EOF))
	testkit.Equal(t, "text and class", fmt.Sprint(err, errors.Is(err, io.EOF)), "[secret]: EOF true")

	err = Error(ctx, fmt.Errorf("create: %w", contract.Errorf(contract.ProviderFailed, "bad another-one").WithRetry()))
	refusal := testkit.Refused(t, err, contract.ProviderFailed)
	testkit.Equal(t, "refusal", refusal, contract.Error{Code: contract.ProviderFailed, Message: "bad [secret]", Retryable: true})
}

func BenchmarkWrite(b *testing.B) {
	masker := New("sk-ant-api03-0123456789abcdefghijklmnopqrstuvwxyz", "ghp_0123456789abcdefghijklmnopqrstuvwxyz")
	piece := strings.Repeat("ok  \tgithub.com/example/project/internal/package\t0.123s\n", 1000)
	b.SetBytes(int64(len(piece)))
	for b.Loop() {
		masker.Write(Stream{}, piece)
	}
}

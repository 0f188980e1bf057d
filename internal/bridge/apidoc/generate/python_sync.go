package generate

import (
	"bytes"
	"regexp"
)

// withoutAsync turns each asynchronous form that the Python client uses into its blocking form.
var withoutAsync = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`\b(async|await) `), ""},
	{regexp.MustCompile(`\bAsync([A-Z])`), "$1"},
	{regexp.MustCompile(`\._async\b`), "._sync"},
	{regexp.MustCompile(`\basynccontextmanager\b`), "contextmanager"},
	{regexp.MustCompile(`(\b|__)a(close|read|iter_bytes|enter__|exit__|iter__)\b`), "$1$2"},
	{regexp.MustCompile(`\bAwaitable\[(\w+)\]`), "$1"},
	{regexp.MustCompile(`\bAwaitable, `), ""},
}

// PythonSync returns the blocking twin of a module of the asynchronous client, so that the logic is written once.
func PythonSync(module []byte) []byte {
	module = bytes.TrimPrefix(module, []byte(pythonHeader))
	for _, rule := range withoutAsync {
		module = rule.pattern.ReplaceAll(module, []byte(rule.replacement))
	}
	return append([]byte(pythonHeader), module...)
}

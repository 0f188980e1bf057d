package contract

import (
	"regexp"
	"strconv"
)

var usualSecretName = regexp.MustCompile(`^[A-Z_][A-Z0-9_]{0,63}$`)

// QuoteSecretName returns what an error may say in place of a name that no stored secret has.
// A name that does not look like a variable's is withheld, since it may be a value given by mistake.
func QuoteSecretName(name string) string {
	if usualSecretName.MatchString(name) {
		return strconv.Quote(name)
	}
	return "(withheld, in case it is the value)"
}

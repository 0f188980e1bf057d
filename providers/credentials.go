package providers

// Credentialed is a provider that holds credentials of its own, such as a vendor's API key.
// The worker masks them in the provider's errors and in the logs of turns.
type Credentialed interface {
	// Credentials returns the same values every time.
	Credentials() []string
}

// CredentialsOf returns a provider's own credentials, if it has any.
func CredentialsOf(provider Provider) []string {
	if holder, ok := provider.(Credentialed); ok {
		return holder.Credentials()
	}
	return nil
}

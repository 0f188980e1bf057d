package contract

// EnvironmentSettings answers env.settings. It says what an environment was created with, and holds no value of a variable or a secret.
type EnvironmentSettings struct {
	// Variables and Secrets are names, in order.
	Variables []string `json:"variables"`
	Secrets   []string `json:"secrets"`
	// Egress and Resources are missing if the create left them to the provider. Resources has no providerOptions.
	Egress    *Egress   `json:"egress,omitzero"`
	Resources Resources `json:"resources,omitzero"`
	// Profile is the name by which the create chose a stored profile, or else the profile's own.
	Profile string `json:"profile,omitzero"`
	// Model is that of a turn which names none. It is missing if the agent chooses.
	Model string `json:"model,omitzero"`
	// RepoURL has no user, password, query or fragment. It is missing if those cannot be told from the rest.
	RepoURL string `json:"repoUrl,omitzero"`
	GitRef  string `json:"gitRef,omitzero"`
	// Snapshots says that each turn takes a snapshot.
	Snapshots bool `json:"snapshots"`
}

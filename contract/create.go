package contract

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// CreateRequest is the data of env.create.
type CreateRequest struct {
	Input CreateInput `json:"input" is:"required"`
	// Provider defaults to the deployment's default provider.
	Provider string `json:"provider,omitzero" is:"id"`
	// TTL is the lifetime, counted from when the environment is ready. Without it, the environment lasts until it is destroyed.
	TTL Millis `json:"ttlMs,omitzero" is:"min=1"`
	// Idle is how long the environment may go unused before it stops. It defaults to the deployment's --default-idle.
	Idle Millis `json:"idleMs,omitzero" is:"min=1"`
	// Snapshots set to false takes no snapshot at each turn, for work that is thrown away.
	Snapshots *bool `json:"snapshots,omitzero"`
	// Budget limits all the environment's turns together. It is not part of the create's identity.
	Budget Budget `json:"budget,omitzero"`
	// Wait set to false replies at admission instead of when the environment is ready.
	Wait *bool `json:"wait,omitzero"`
	// Evaluation is part of the create's identity, and is inherited by forks.
	Evaluation *EvaluationRequest `json:"evaluation,omitzero"`
}

// CreateReply answers env.create.
type CreateReply struct {
	Environment Environment `json:"environment"`
	Creation    Creation    `json:"creation"`
	// RequestDigest is [CreateDigest] of the input as sent. It covers secret
	// values, so the mesh never stores or logs it.
	RequestDigest string `json:"requestDigest,omitzero"`
}

// CreateInput describes the environment that a caller wants.
type CreateInput struct {
	Profile         ProfileRef        `json:"profile,omitzero"`
	Backend         string            `json:"backend,omitzero" is:"id"`
	Workspace       Workspace         `json:"workspace,omitzero"`
	Resources       Resources         `json:"resources,omitzero"`
	Env             map[string]string `json:"env,omitzero"`
	Secrets         Secrets           `json:"secrets,omitzero"`
	Egress          *Egress           `json:"egress,omitzero"`
	BillingOwner    string            `json:"billingOwner,omitzero" is:"id"`
	Metadata        json.RawMessage   `json:"metadata,omitzero"`
	ProviderOptions json.RawMessage   `json:"providerOptions,omitzero"`
	Name            string            `json:"name,omitzero"`
	// IdempotencyKey names the environment within its tenant. Without one,
	// every call makes a new environment.
	IdempotencyKey string `json:"idempotencyKey,omitzero" is:"id"`
}

// Variables returns what a sandbox's processes see: env, and the secrets that have values.
func (in CreateInput) Variables() map[string]string {
	variables := map[string]string{}
	maps.Copy(variables, in.Env)
	maps.Copy(variables, in.Secrets.Values)
	return variables
}

// Check applies the rules that span the input's members.
func (in CreateInput) Check() error {
	if len(in.Metadata)+len(in.Name) > maxEchoedBytes {
		return jsonx.Oversize("metadata", maxEchoedBytes)
	}
	for _, name := range in.Secrets.WithoutValues().Names {
		if _, both := in.Env[name]; both {
			return violate("secrets", "and env both set %.64q; keep one", name)
		}
	}
	if err := checkVariables("env", in.Env); err != nil {
		return err
	}
	return checkVariables("secrets", in.Secrets.Values)
}

// CheckVariableNames refuses a variable of env or secrets that would not reach a command. It is separate from Check so
// that a create can still be replayed if its stored environment has such a variable.
func (in CreateInput) CheckVariableNames() error {
	if err := checkShellNames("input.env", in.Env); err != nil {
		return Refusal(err)
	}
	for _, name := range in.Secrets.WithoutValues().Names {
		if !shellName.MatchString(name) {
			// The name is left out of the error, because it may be a secret's value given by mistake.
			return Refusal(violate("input.secrets", "has a name that "+shellNameRule))
		}
	}
	return nil
}

// shellName matches the names of the variables that sh passes on. Every command runs through sh, which drops the
// others.
var shellName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

const shellNameRule = "a shell cannot pass on; use only ASCII letters, digits and _, and no digit first"

func checkShellNames(field string, variables map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !shellName.MatchString(name) {
			return violate(field, "has the name %.64q, which "+shellNameRule, name)
		}
	}
	return nil
}

// checkVariables refuses what no process environment can hold.
func checkVariables(field string, variables map[string]string) error {
	for name, value := range variables {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return violate(field, `has a variable name that is empty or holds "=" or NUL`)
		}
		if strings.Contains(value, "\x00") {
			return violate(field+"."+name, "must not hold NUL")
		}
	}
	return nil
}

// Workspace says what an environment's file system starts with.
type Workspace struct {
	// Checkpoint is a template: the environment starts with its workspace, and with the tools in its home.
	Checkpoint      *Checkpoint     `json:"checkpoint,omitzero"`
	Environment     string          `json:"environment,omitzero" is:"id"`
	Image           string          `json:"image,omitzero" is:"min=1"`
	RepoURL         string          `json:"repoUrl,omitzero" is:"min=1"`
	GitRef          string          `json:"gitRef,omitzero" is:"id"`
	Cwd             *WorkingDir     `json:"cwd,omitzero"`
	ProviderOptions json.RawMessage `json:"providerOptions,omitzero"`
}

// Check applies the rules that span the workspace's members.
func (w Workspace) Check() error {
	if w.Environment != "" && w.Image != "" {
		return violate("image", "cannot be combined with environment")
	}
	if w.Checkpoint != nil && w.RepoURL != "" {
		return violate("checkpoint", "cannot be combined with repoUrl")
	}
	if w.GitRef != "" && w.RepoURL == "" {
		return violate("gitRef", "needs repoUrl")
	}
	return nil
}

// WorkingDir is the directory in which an agent starts.
type WorkingDir struct {
	Base string `json:"base" is:"required,oneof=repository|host"`
	Path string `json:"path" is:"required,min=1,max=4096"`
}

// Check keeps a repository path inside the repository.
func (d WorkingDir) Check() error {
	if strings.ContainsFunc(d.Path, unicode.IsControl) {
		return violate("path", "must not hold control characters")
	}
	if d.Base == "repository" && !staysWithin(d.Path) {
		return violate("path", `must be relative, without "\" or ".."`)
	}
	return nil
}

// staysWithin reports whether a path, by its text alone, cannot leave the directory that it is relative to.
func staysWithin(path string) bool {
	return !strings.HasPrefix(path, "/") && !strings.Contains(path, `\`) && !strings.ContainsFunc(path, unicode.IsControl) &&
		!slices.Contains(strings.Split(path, "/"), "..")
}

// Resources asks for a size of sandbox.
type Resources struct {
	CPU             float64         `json:"cpu,omitzero" is:"min=1"`
	MemoryMB        int64           `json:"memoryMb,omitzero" is:"min=1"`
	DiskMB          int64           `json:"diskMb,omitzero" is:"min=1"`
	GPU             string          `json:"gpu,omitzero" is:"min=1"`
	ProviderOptions json.RawMessage `json:"providerOptions,omitzero"`
}

// Amounts returns the resources that are asked for.
func (r Resources) Amounts() Amounts {
	ifAsked := func(amount float64) *float64 {
		if amount == 0 {
			return nil
		}
		return &amount
	}
	return Amounts{CPU: ifAsked(r.CPU), MemoryMB: ifAsked(float64(r.MemoryMB)), DiskMB: ifAsked(float64(r.DiskMB)), Accelerator: r.GPU}
}

// Secrets is either a list of names or an object of names and values.
type Secrets struct {
	Names  []string          `is:"variant,id"`
	Values map[string]string `is:"variant"`
}

// MarshalJSON writes whichever form is set.
func (s Secrets) MarshalJSON() ([]byte, error) {
	if s.Values != nil {
		return jsonx.Marshal(s.Values)
	}
	return jsonx.Marshal(s.Names)
}

// UnmarshalJSON reads either form.
func (s *Secrets) UnmarshalJSON(data []byte) error { return unmarshalUnion(data, &s.Values, &s.Names) }

// WithoutValues returns the same secrets as a sorted list of names.
func (s Secrets) WithoutValues() Secrets {
	return Secrets{Names: slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(s.Names), maps.Keys(s.Values))))}
}

// EgressMode says how much of the network a sandbox may reach.
type EgressMode string

// The egress modes.
const (
	EgressOpen    EgressMode = "open"
	EgressStrict  EgressMode = "strict"
	EgressBlocked EgressMode = "blocked"
)

// Egress is a sandbox's network policy.
type Egress struct {
	Mode EgressMode `json:"mode" is:"required,oneof=open|strict|blocked"`
	// AllowDomains are host names, in any case. "*.example.com" covers subdomains only.
	AllowDomains []string `json:"allowDomains,omitzero" is:"id"`
}

var domainPattern = regexp.MustCompile(`(?i)^(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)

// Lists reports whether AllowDomains covers a host name.
func (e Egress) Lists(host string) bool {
	host = strings.ToLower(host)
	return slices.ContainsFunc(e.AllowDomains, func(domain string) bool {
		suffix, wild := strings.CutPrefix(strings.ToLower(domain), "*")
		return (!wild && host == suffix) || (wild && len(host) > len(suffix) && strings.HasSuffix(host, suffix))
	})
}

// Check allows domains with the strict mode only.
func (e Egress) Check() error {
	if e.AllowDomains != nil && e.Mode != EgressStrict {
		return violate("allowDomains", `needs the mode "strict"`)
	}
	for _, domain := range e.AllowDomains {
		if !domainPattern.MatchString(domain) {
			return violate("allowDomains",
				`must hold host names such as "example.com" or "*.example.com", without a scheme or port`)
		}
	}
	return nil
}

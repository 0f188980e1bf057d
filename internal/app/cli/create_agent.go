package cli

import (
	"cmp"
	"encoding/json"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// agentFlags are the flags of a create that say what an agent works on, and with what.
type agentFlags struct {
	repo, ref, cwd, gitSecret, setup string
	profile, model, url, keySecret   string
	egress, billingOwner             string
	domains, branches                []string
	noSubmodules, noLFS              bool
}

func (f *agentFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.repo, "repo", "", "URL of a git repository to clone into the workspace")
	flags.StringVar(&f.ref, "ref", "", "branch, tag or commit to check out")
	flags.StringVar(&f.cwd, "cwd", "", "directory of the workspace in which turns start")
	flags.StringVar(&f.gitSecret, "git-secret", "", "stored secret that holds the token of a private repository")
	flags.StringArrayVar(&f.branches, "git-push", nil,
		"branch that it may push to without seeing that token, such as 'agent/*'; repeatable")
	flags.BoolVar(&f.noSubmodules, "no-submodules", false, "clone the repository without its submodules")
	flags.BoolVar(&f.noLFS, "no-lfs", false, "clone the repository without its Git LFS files")
	flags.StringVar(&f.setup, "setup", "", "shell command to run in the workspace before the environment is ready")
	flags.StringVar(&f.profile, "profile", "", "name of a stored profile")
	flags.StringVar(&f.model, "model", "", "the agent's model, as PROVIDER/ID")
	flags.StringVar(&f.url, "model-url", "", "the model's endpoint, instead of its provider's")
	flags.StringVar(&f.keySecret, "model-secret", "",
		"stored secret that holds the model's key, instead of the provider's usual one")
	flags.StringVar(&f.egress, "egress", "", "network policy: open, strict or blocked")
	flags.StringArrayVar(&f.domains, "allow-domain", nil,
		"host name that strict egress allows; repeatable, and implies --egress strict")
	flags.StringVar(&f.billingOwner, "billing-owner", "", "account under which usage is recorded")
}

func (f agentFlags) apply(input *contract.CreateInput) {
	w := &input.Workspace
	w.RepoURL = cmp.Or(f.repo, w.RepoURL)
	w.GitRef = cmp.Or(f.ref, w.GitRef)
	input.BillingOwner = cmp.Or(f.billingOwner, input.BillingOwner)
	if f.cwd != "" {
		w.Cwd = &contract.WorkingDir{Base: "repository", Path: f.cwd}
	}
	if f.profile != "" {
		input.Profile = contract.ProfileRef{Name: f.profile}
	}
	if f.egress != "" || f.domains != nil {
		input.Egress = cmp.Or(input.Egress, &contract.Egress{Mode: contract.EgressStrict})
		input.Egress.Mode = cmp.Or(contract.EgressMode(f.egress), input.Egress.Mode)
		input.Egress.AllowDomains = append(input.Egress.AllowDomains, f.domains...)
	}
	w.ProviderOptions = setMember(w.ProviderOptions, f.gitSecret, "gitSecret")
	w.ProviderOptions = setMember(w.ProviderOptions, f.setup, "setup")
	if f.branches != nil {
		branches := jsonx.Value{Kind: jsonx.Array}
		for _, branch := range f.branches {
			branches.Items = append(branches.Items, jsonx.NewString(branch))
		}
		w.ProviderOptions = setValue(w.ProviderOptions, branches, "gitPush")
	}
	for member, off := range map[string]bool{"gitSubmodules": f.noSubmodules, "gitLfs": f.noLFS} {
		if off {
			w.ProviderOptions = setValue(w.ProviderOptions, jsonx.Value{Kind: jsonx.Bool, Text: "false"}, member)
		}
	}
	for member, value := range map[string]string{"model": f.model, "baseUrl": f.url, "apiKeyEnv": f.keySecret} {
		input.ProviderOptions = setMember(input.ProviderOptions, value, "backend", "model", member)
	}
}

// setMember sets the string at a path in an object, unless the string is empty.
func setMember(object json.RawMessage, text string, path ...string) json.RawMessage {
	if text == "" {
		return object
	}
	return setValue(object, jsonx.NewString(text), path...)
}

// setValue sets the value at a path in an object, which may be absent.
func setValue(object json.RawMessage, value jsonx.Value, path ...string) json.RawMessage {
	var set func(jsonx.Value, []string) jsonx.Value
	set = func(v jsonx.Value, path []string) jsonx.Value {
		if len(path) == 0 {
			return value
		}
		return jsonx.Value{Kind: jsonx.Object, Members: v.Members}.With(path[0], set(v.Get(path[0]), path[1:]))
	}
	parsed, _ := jsonx.Parse(object) // It is valid, or absent.
	return set(parsed, path).JSON()
}

package cli

import (
	"encoding/json"
	"testing"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestFlagsSwitchOffPartsOfAClone(t *testing.T) {
	for flag, member := range map[string]string{"--no-submodules": "gitSubmodules", "--no-lfs": "gitLfs"} {
		var f agentFlags
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		f.define(flags)
		testkit.Must(t, flags.Parse([]string{flag, "--git-secret", "TOKEN"}))
		var input contract.CreateInput
		f.apply(&input)
		var options map[string]any
		testkit.Must(t, json.Unmarshal(input.Workspace.ProviderOptions, &options))
		testkit.Equal(t, flag, options, map[string]any{"gitSecret": "TOKEN", member: false})
	}
}

package agents_test

import (
	"path"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestTemplatesTakeToolsAndLeaveSessionsAndCredentials(t *testing.T) {
	const kept = `workspace/.env workspace/.claude/settings.json workspace/home/.ssh home/go/bin/gopls home/notes/.hidden home/.bashrc
		home/.cargo/bin/rg home/.local/bin/opencode home/.local/share/agentmesh/opencode-1/node_modules home/.local/share/gem/bin/rake
		home/.npm/_cacache/index-v5 home/.m2/repository/org home/.cache/pip/wheels home/Library/Python/3.13`
	for name := range strings.FieldsSeq(kept) {
		for ; name != "."; name = path.Dir(name) { // A folder that is left out would take the file with it.
			testkit.Equal(t, name, agents.KeptInTemplate(name), true)
		}
	}
	const left = `.agentmesh .claude .claude.json .codex .gemini .local/share/opencode .config/opencode .cache/agentmesh .local/state
		.new-agent .config/new-agent .cache/new-agent .local/share/new-agent .local/binary .ssh .aws .netrc .npmrc .pypirc .docker
		.git-credentials .gitconfig .config/gh .bash_history .cargo/credentials.toml .cargo/config.toml .gem/credentials .npm/_logs
		.local/share/gem/credentials .local/share/uv/credentials .m2/settings.xml .gradle/gradle.properties .cache/huggingface/token
		.config/composer/auth.json .dotnet/corefx/cryptography Library/Keychains`
	for name := range strings.FieldsSeq(left) {
		testkit.Equal(t, name, agents.KeptInTemplate("home/"+name), false)
	}
	for _, name := range []string{"workspace/.agentmesh/attachments", "workspace/app/.agentmesh/attachments/0123/shot.png"} {
		testkit.Equal(t, name, agents.KeptInTemplate(name), false)
	}
}

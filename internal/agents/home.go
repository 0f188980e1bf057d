package agents

import (
	"path"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// TurnsFolder holds the files of the agents that are running, relative to the home. They may be credentials, so no snapshot has them.
const TurnsFolder = ".agentmesh/turns"

// AuthFilePaths returns where a turn's auth files are while it runs, relative to the home. No snapshot may have them.
func AuthFilePaths(turn contract.TurnInput) []string {
	var paths []string
	for _, file := range turn.Options().Model.AuthFiles {
		paths = append(paths, file.HomePath())
	}
	return paths
}

// KeptInTemplate reports whether an environment that starts from a template gets the entry at a path such as "home/.cargo/bin/rg".
// It gets the workspace, and the tools in the home, but no agent's sessions, no attachments and no file of credentials.
//
// Programs keep those in the home's hidden entries, under names that cannot all be known. So of the hidden entries, only the
// known places of tools are kept.
func KeptInTemplate(name string) bool {
	if strings.Contains(name+"/", "/"+AttachmentsFolder+"/") {
		return false // They belong to the sessions.
	}
	inHome, isBelowHome := strings.CutPrefix(name, providers.HomeFolder+"/")
	if !isBelowHome || leadsToTools[inHome] {
		return true
	}
	for place := inHome; place != "."; place = path.Dir(place) {
		if privatePlaces[place] {
			return false
		}
		if toolPlaces[place] {
			return true
		}
	}
	return !strings.HasPrefix(inHome, ".")
}

// toolPlaces are where installers put programs and packages, and the start-up files that they edit. Where a tool keeps its
// settings beside those, only the parts without settings are listed, because settings may hold a registry's token.
var toolPlaces = setOf(`
	.profile .bashrc .bash_profile .zshrc .zshenv .zprofile .tool-versions
	.local/bin .local/env .local/include .local/lib .local/lib64 .local/libexec .local/man .local/opt .local/share/man
	.local/share/agentmesh

	.asdf .local/share/mise .config/mise/config.toml .linuxbrew .pixi/bin .pixi/envs .pixi/manifests .conda/envs .conda/pkgs

	.nvm .fnm .volta .npm-global .npm/_cacache .npm/_npx .pnpm-store .yarn/bin .yarn/berry/cache .bun/bin .bun/install .deno/bin
	.deno/env .local/share/fnm .local/share/pnpm .cache/node .cache/node-gyp .cache/pnpm .cache/yarn .cache/deno/npm
	.cache/ms-playwright .cache/puppeteer .cache/Cypress

	.pyenv .venv .virtualenvs .local/pipx .local/share/pipx .local/share/virtualenvs .local/share/pypoetry/venv .local/share/uv/python
	.local/share/uv/tools .cache/pip .cache/uv .cache/pypoetry .cache/pre-commit .cache/huggingface/hub

	.rustup .cargo/bin .cargo/env .cargo/git .cargo/registry .cargo/.crates.toml .cargo/.crates2.json .local/go .cache/go-build

	.rbenv .rvm .gem .local/share/gem .composer/vendor .config/composer/vendor .cache/composer

	.sdkman .m2/repository .m2/wrapper .gradle/caches .gradle/jdks .gradle/wrapper .ivy2/cache .cache/coursier .dotnet .nuget/packages

	.ghcup .cabal/bin .cabal/packages .cabal/store .opam .elan .juliaup .julia/artifacts .julia/compiled .julia/environments
	.julia/juliaup .julia/packages .julia/registries .mix/archives .hex/packages .pub-cache

	Library/Python Library/pnpm Library/Caches/go-build Library/Caches/pip Library/Caches/ms-playwright`)

// privatePlaces would otherwise be kept. Library is where programs keep their state on macOS.
var privatePlaces = setOf(`
	.gem/credentials .local/share/gem/credentials .pub-cache/credentials.json .dotnet/corefx .nvm/.npmrc Library`)

// leadsToTools has the folders above the places of tools.
var leadsToTools = foldersAbove(toolPlaces)

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

func foldersAbove(places map[string]bool) map[string]bool {
	folders := map[string]bool{}
	for place := range places {
		for folder := path.Dir(place); folder != "."; folder = path.Dir(folder) {
			folders[folder] = true
		}
	}
	return folders
}

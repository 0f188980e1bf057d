GOLANGCI_LINT := .tools/golangci-lint-v2.15.0/golangci-lint
NATS_CLI      := .tools/nats-v0.5.0/nats
SEAWEEDFS     := .tools/seaweedfs-4.18/bin/weed
PYTHON        := .tools/python/bin/python
AGENTS        := .tools/agents
NODE_MODULES  := node_modules/.package-lock.json

# The race detector needs a C compiler on Linux. Without one the tests run without it.
RACE ?= $(shell [ "$$(go env CGO_ENABLED)" = 1 ] || [ "$$(go env GOOS)" = darwin ] && echo -race)

# Tests spend much of their time waiting for leases and timers, so more of them run at once than there are cores.
PARALLEL ?= $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))
GO_TEST  := GOGC=200 GORACE=atexit_sleep_ms=0 go test -count 1 -timeout 30m -vet off -parallel $(PARALLEL)

# These run without the race detector. It cannot see into built programs or shell scripts, and it makes tests about three times as slow.
WITHOUT_RACE := ./test/mesh ./test/programs ./test/remote ./conformance ./test/bulk
# Of the two slowest packages it watches only these tests, which between them go through each role's concurrent code, on one node.
PARTLY_RACED := ./test/mesh ./internal/snapshot
RACED_TESTS  := Create$$|Turns$$|AgentTurns|Interactions|WebSocket|Submit|AnyCursor|TerminalResizes|FilesAndFolders|RacingBranch|TurnGoesOn
RACED_TESTS  := $(RACED_TESTS)|TurnOutlasts|StoppingAndWaking|WorkOutlivesItsHost|DiffUndo|RestoreAndMove|Races|RoomIsBounded|TemplatesAndForks
# These have only quick tests, and run nothing concurrently but shell scripts.
NOT_REPEATED := ./contract ./events ./internal/model/... ./internal/bridge/apidoc/generate ./internal/snapshot/diff
NOT_REPEATED += ./providers/internal/spool ./providers/shellvolume ./test/docs ./test/structure
WITH_RACE     = $(filter-out $(shell go list -tags integration $(WITHOUT_RACE) $(PARTLY_RACED) $(NOT_REPEATED)),$(shell go list -tags integration ./...))

VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64
DIST      ?= dist
FUZZTIME  ?= 10s

.PHONY: build run test test-integration e2e-tools test-e2e test-vm lint lint-go lint-web lint-python chaos soak bench fuzz clean
.PHONY: dist dist-programs dist-npm dist-wheel

build: ## Build the four programs into bin/
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/...

run: build ## Run a whole mesh; pass flags as ARGS="--http-port 9000"
	@exec bin/agentmesh dev $(ARGS)

test: ## Run the quick tests, which need only Go
	$(GO_TEST) -p $(PARALLEL) ./...

test-integration: ## Run them again with the race detector, and the slow tests that need only Go
	$(GO_TEST) -tags integration $(RACE) $(WITH_RACE)
	$(GO_TEST) -tags integration $(RACE) -run '^Test($(RACED_TESTS))' -skip '^Test(Create|Turns)$$/R3' $(PARTLY_RACED)
	$(GO_TEST) -tags integration $(WITHOUT_RACE)

e2e-tools: build $(NATS_CLI) $(SEAWEEDFS) $(PYTHON) $(NODE_MODULES) ## Install the nats CLI, SeaweedFS, Python and the agents into .tools/
	bin/agentmesh agent install --agents-dir $(AGENTS) opencode claude-code codex gemini

test-e2e: e2e-tools ## Run the tests that need other programs, which CONTRIBUTING.md lists
	npm run --silent build -w sdk/typescript
	PATH="$(abspath $(dir $(NATS_CLI))):$(abspath $(dir $(SEAWEEDFS))):$$PATH" AGENTMESH_TEST_AGENTS="$(abspath $(AGENTS))" \
		$(GO_TEST) -tags e2e -run '^TestE2E' ./test/programs ./providers/local ./test/docs ./conformance ./test/remote ./internal/snapshot ./internal/snapshot/diff
	$(GO_TEST) -tags e2e -run '^TestE2E' ./test/chaos # Alone, since it does the more work the more CPU it gets.

test-vm: ## Test systemd's units, the kernel's limits and power cuts in QEMU; pass flags as ARGS="-run PowerCut"
	CGO_ENABLED=0 go test -trimpath -tags vm -count 1 -timeout 1h -v ./test/vm $(ARGS)

lint: lint-web lint-python lint-go ## Check formatting and lint; golangci-lint includes go vet

lint-go: $(GOLANGCI_LINT)
	@unformatted=$$(gofmt -l $$(go list -tags integration,e2e,vm -f '{{.Dir}}' ./...) bench/*.go); [ -z "$$unformatted" ] || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	GOOS=darwin go vet -tags integration ./...
	$(GOLANGCI_LINT) run
	cd bench && $(abspath $(GOLANGCI_LINT)) run

lint-web: $(NODE_MODULES)
	npm run --silent lint

lint-python: $(PYTHON)
	cd sdk/python && for tool in 'ruff check' 'ruff format --check' mypy; do "$(abspath $(PYTHON))" -m $$tool || exit; done

chaos: ## Run 15 minutes of load and faults; pass flags as ARGS="-seed 7 -duration 5m"
	go test -tags e2e -count 1 -timeout 0 -v ./test/chaos -run '^TestChaos$$' $(ARGS)

soak: ## Create and destroy 100,000 environments, and check that all is released
	go test -tags e2e -count 1 -timeout 2h -v ./test/programs -run '^TestSoak$$' $(ARGS)

bench: build ## Measure beside bare JetStream and the peers; pass flags as ARGS="-only create,events"
	-cd bench && { [ -d node_modules ] || npm ci --silent; }
	cd bench && go run . $(ARGS)

fuzz: ## Run each fuzz target for FUZZTIME
	@git grep -Eo '^func Fuzz\w+' -- '*_test.go' | sed 's/:func / /' | while read -r file target; do \
		echo "$$file $$target"; go test "./$$(dirname $$file)" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) || exit; \
	done

dist: dist-programs dist-npm dist-wheel ## Build all that a release has into dist/

dist-programs: ## Build an archive for each of PLATFORMS, which needs only Go
	@set -e; for platform in $(PLATFORMS); do \
		name=agentmesh-$(VERSION)-$${platform%/*}-$${platform#*/}; \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -trimpath -ldflags=-s -o "$(DIST)/$$name/bin/" ./cmd/...; \
		cp -R LICENSE README.md CHANGELOG.md SECURITY.md nats.conf deploy docs "$(DIST)/$$name/"; \
		tar -C "$(DIST)" -czf "$(DIST)/$$name.tar.gz" "$$name"; rm -r "$(DIST)/$$name"; echo "$(DIST)/$$name.tar.gz"; \
	done

dist-npm: $(NODE_MODULES) ## Pack the TypeScript client, from a fresh build that has no stale files
	@set -e; package=$$(mktemp -d); trap 'rm -r "$$package"' EXIT; mkdir -p "$(DIST)"; dist=$$(cd "$(DIST)" && pwd); \
		npx tsc -p sdk/typescript --outDir "$$package/dist"; \
		cp sdk/typescript/package.json sdk/typescript/README.md sdk/typescript/LICENSE "$$package"; \
		cd "$$package"; npm pkg delete scripts devDependencies; name=$$(npm pack --silent --pack-destination "$$dist"); echo "$(DIST)/$$name"

dist-wheel: $(PYTHON) ## Build the Python client's wheel
	@set -e; mkdir -p "$(DIST)"; dist=$$(cd "$(DIST)" && pwd); cd sdk/python; "$(abspath $(PYTHON))" -m hatchling build -t wheel -d "$$dist"

clean:
	rm -rf bin dist .tools node_modules

$(NODE_MODULES): package-lock.json
	npm ci

$(GOLANGCI_LINT):
	GOBIN="$(abspath $(@D))" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

$(NATS_CLI):
	GOBIN="$(abspath $(@D))" go install github.com/nats-io/natscli/nats@v0.5.0

$(SEAWEEDFS):
	micromamba create -q -y -p "$(abspath $(@D)/..)" -c conda-forge seaweedfs=4.18

$(PYTHON):
	micromamba create -q -y -p "$(abspath $(@D)/..)" -c conda-forge python=3.11 pip httpx=0.28.1 pydantic=2.14.1 anyio=4.15.1 \
		hatchling=1.32.4 mypy=2.3.0 pytest=9.1.1 ruff=0.16.9

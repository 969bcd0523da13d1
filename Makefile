# `make test` needs only Go. `make tools` installs what the other targets need.
TOOLS := .tools/conda
export PATH := $(CURDIR)/$(TOOLS)/bin:$(CURDIR)/.tools/bin:$(PATH)
# The linter caches findings by content but with their paths. Shared between checkouts,
# it reports files of another one, without their nolint and generated-code marks.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

.PHONY: test integration faults simulate generate lint api tools

test:
	go test ./...

# The tests that need more than Go, and none of the others.
integration:
	.ci/integration
	promtool test rules deploy/prometheus/alerts_test.yaml

# Over half an hour. Pass flags as in: make faults FLAGS='-seed 7 -mongodb 7.0.34'
faults:
	go test -tags faults -count=1 -timeout 2h -v ./internal/testing/faults -long $(FLAGS)

# A campaign of simulated runs, and the bugs planted in the simulation. Pass flags as in: make simulate FLAGS='-seed 5000'
simulate:
	go run ./internal/testing/simulation/simulate -operations 10000000 -faults 10000 -workers 2 $(FLAGS)
	go test -tags faults -count=1 -timeout 30m -v ./internal/testing/simulation -run Planted

generate:
	buf generate
	$(MAKE) -C sdk generate

lint:
	buf lint
	golangci-lint run ./...
	cd bench && golangci-lint run ./...
	shellcheck .ci/run .ci/api .ci/integration .ci/faults .ci/sdk deploy/release

api:
	.ci/api

tools: $(TOOLS)/installed .tools/bin/apidiff

# As a tool in go.mod, it would join the module graph of every program that imports this one.
.tools/bin/apidiff: Makefile
	GOBIN="$(CURDIR)/.tools/bin" go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
	touch "$@"

$(TOOLS)/installed: .ci/tools.txt
	rm -rf "$(TOOLS)"
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(TOOLS)" --override-channels --channel conda-forge --file .ci/tools.txt
	touch "$@"

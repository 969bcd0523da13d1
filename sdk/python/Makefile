PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
TOOLS := .venv/installed

.PHONY: generate check worker package-test

generate: $(TOOLS)
	rm -f src/leased/v1/*_pb2*
	PATH="$(BIN):$$PATH" python -m grpc_tools.protoc -I ../../proto \
		--python_out=src --grpc_python_out=src --mypy_out=quiet:src --mypy_grpc_out=quiet:src \
		../../proto/leased/v1/*.proto

check: $(TOOLS)
	"$(BIN)/ruff" check --config pyproject.toml . ../../examples/billing
	"$(BIN)/ruff" format --check --config pyproject.toml . ../../examples/billing
	"$(BIN)/mypy"
	"$(BIN)/pytest" -q

# With the argument "asyncio" the worker uses leased.aio.
worker: $(TOOLS)
	mkdir -p build
	printf '#!/bin/sh\nPYTHONPATH="%s/src" exec "%s/python" "%s/conformance/worker.py" "$$@"\n' \
		"$(CURDIR)" "$(BIN)" "$(CURDIR)" > build/worker
	printf '#!/bin/sh\nexec "%s/python" "%s/conformance/pymongo_job.py"\n' "$(BIN)" "$(CURDIR)" > build/job
	chmod +x build/worker build/job

package-test: $(TOOLS)
	project=$$(mktemp -d) && trap 'rm -rf "$$project"' EXIT && cp examples/*.py "$$project" && cd "$$project" && \
		"$(CURDIR)/../../deploy/release" --only python --output dist 0.0.1-rc.2 && \
		$(PYTHON) -m venv venv && \
		venv/bin/pip install -q --disable-pip-version-check --no-compile dist/leased-0.0.1rc2-py3-none-any.whl && \
		venv/bin/python leader.py && venv/bin/python leader_asyncio.py

$(TOOLS): requirements-dev.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install -q --disable-pip-version-check -r requirements-dev.txt
	touch $@

BIN := node_modules/.bin
TOOLS := node_modules/.package-lock.json
COMPILED := build/compiled

.PHONY: generate check worker package-test

generate: $(TOOLS)
	buf generate

check: $(COMPILED)
	$(BIN)/eslint --max-warnings 0
	$(BIN)/prettier --check --log-level warn .
	node --test build/test/*.test.js

worker: $(COMPILED)
	printf '#!/bin/sh\nexec node "%s/build/conformance/worker.js"\n' "$(CURDIR)" > build/worker
	printf '#!/bin/sh\nexec node "%s/build/conformance/mongoose-job.js"\n' "$(CURDIR)" > build/job
	chmod +x build/worker build/job

# The example is compiled in the new project, so the tarball's types are tested too.
package-test: $(TOOLS)
	project=$$(mktemp -d) && trap 'rm -rf "$$project"' EXIT && \
		npm pack --silent --pack-destination "$$project" && cp example/leader.ts "$$project" && cd "$$project" && \
		echo '{"type": "module"}' > package.json && \
		npm install --silent --no-audit --no-fund --ignore-scripts --prefer-offline ./*.tgz @types/node@20 && \
		"$(CURDIR)/$(BIN)/tsc" --strict --target es2022 --module nodenext --types node leader.ts && \
		node leader.js

$(COMPILED): $(TOOLS) tsconfig.json $(shell find src test conformance example -name '*.ts')
	rm -rf build/src build/test
	$(BIN)/tsc
	touch $@

$(TOOLS): package-lock.json
	npm ci --no-audit --no-fund --ignore-scripts

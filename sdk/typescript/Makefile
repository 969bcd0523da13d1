BIN := node_modules/.bin
TOOLS := node_modules/.package-lock.json
COMPILED := build/compiled
PAGE_SCRIPT := ../../internal/service/statuspage/assets/live.js

.PHONY: generate check check-page worker package-test

generate: $(TOOLS)
	buf generate

check: $(COMPILED) check-page
	$(BIN)/eslint --max-warnings 0
	$(BIN)/prettier --check --log-level warn .
	node --test build/test/*.test.js

# The status page's script borrows these tools. ESLint opens no file outside this directory,
# and does not know the browser's names, which tsc checks.
check-page: $(TOOLS)
	$(BIN)/tsc --ignoreConfig --noEmit --allowJs --checkJs --strict --noUncheckedIndexedAccess --skipLibCheck \
		--target es2022 --lib es2023,dom $(PAGE_SCRIPT)
	$(BIN)/eslint --max-warnings 0 --rule 'no-undef: off' --stdin --stdin-filename live.js < $(PAGE_SCRIPT)

worker: $(COMPILED)
	printf '#!/bin/sh\nexec node "%s/build/conformance/worker.js"\n' "$(CURDIR)" > build/worker
	printf '#!/bin/sh\nexec node "%s/build/conformance/mongoose-job.js"\n' "$(CURDIR)" > build/job
	chmod +x build/worker build/job

# The example is compiled in the new project, so the tarball's types are tested too.
package-test: $(TOOLS)
	project=$$(mktemp -d) && trap 'rm -rf "$$project"' EXIT && \
		../../deploy/release --only typescript --output "$$project" 0.0.1-rc.2 && \
		cp example/leader.ts "$$project" && cd "$$project" && \
		echo '{"type": "module"}' > package.json && \
		npm install --silent --no-audit --no-fund --ignore-scripts --prefer-offline ./leasedhq-leased-0.0.1-rc.2.tgz @types/node@20 && \
		"$(CURDIR)/$(BIN)/tsc" --strict --target es2022 --module nodenext --types node leader.ts && \
		node leader.js

$(COMPILED): $(TOOLS) tsconfig.json $(shell find src test conformance example -name '*.ts')
	rm -rf build/src build/test
	$(BIN)/tsc
	touch $@

$(TOOLS): package-lock.json
	npm ci --no-audit --no-fund --ignore-scripts

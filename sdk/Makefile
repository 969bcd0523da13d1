LANGUAGES := python typescript java
TARGETS := generate check worker package-test
MONGO_TOOLS := $(abspath ../.tools/mongo-tools)
EACH := $(foreach target,$(TARGETS),$(LANGUAGES:%=$(target)/%))

.PHONY: $(TARGETS) $(EACH) conformance mongo-tools

# Each target runs in every language's directory; conformance/README.md says what it does there.
$(TARGETS): %: $(addprefix %/,$(LANGUAGES))

$(filter-out check/java,$(EACH)):
	$(MAKE) -C $(@F) $(@D)

# One Maven run checks the Java client, the Spring Boot starter and its example.
check/java:
	$(MAKE) -C spring check-with-client

conformance: worker mongo-tools
	go test -count=1 -tags conformance ./conformance

mongo-tools: $(MONGO_TOOLS)/bin/mongoimport

$(MONGO_TOOLS)/bin/mongoimport:
	micromamba create --yes --quiet --prefix "$(MONGO_TOOLS)" --override-channels --channel conda-forge mongo-tools=100.13.0

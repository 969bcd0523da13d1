LANGUAGES := python typescript java
TARGETS := generate check worker package-test
EACH := $(foreach target,$(TARGETS),$(LANGUAGES:%=$(target)/%))

.PHONY: $(TARGETS) $(EACH) conformance

# Each target runs in every language's directory; conformance/README.md says what it does there.
$(TARGETS): %: $(addprefix %/,$(LANGUAGES))

$(EACH):
	$(MAKE) -C $(@F) $(@D)

conformance: worker
	go test -count=1 -tags conformance ./conformance

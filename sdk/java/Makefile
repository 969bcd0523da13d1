MAVEN := mvn --batch-mode --quiet -Dstyle.color=never
# Short runs are quicker without the optimising compiler.
QUICK := -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
export MAVEN_OPTS += $(QUICK)

.PHONY: generate check worker package-test

# No stubs are committed: every Maven build makes them from proto/.
generate:
	$(MAVEN) generate-sources

check:
	$(MAVEN) test

worker:
	$(MAVEN) test-compile dependency:build-classpath -Dmdep.outputFile=target/classpath
	mkdir -p build
	printf '#!/bin/sh\nexec java $(QUICK) -cp "%s/target/classes:%s/target/test-classes:%s" %s\n' \
		"$(CURDIR)" "$(CURDIR)" "$$(cat target/classpath)" com.leasedhq.leased.conformance.Worker > build/worker
	sed 's/conformance.Worker$$/conformance.DriverJob/' build/worker > build/job
	chmod +x build/worker build/job

package-test:
	$(MAVEN) install -Dmaven.test.skip
	project=$$(mktemp -d) && trap 'rm -rf "$$project"' EXIT && \
		cp -R example/pom.xml example/src "$$project" && cd "$$project" && \
		$(MAVEN) compile dependency:build-classpath -Dmdep.outputFile=classpath && \
		java $(QUICK) -cp "target/classes:$$(cat classpath)" com.example.Leader

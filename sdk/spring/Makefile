# The client is built in the same run, so the starter is tested against this clone's.
MAVEN := mvn --batch-mode --quiet -Dstyle.color=never -f ../pom.xml
# Short runs are quicker without the optimising compiler.
export MAVEN_OPTS += -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
TESTS := com/leasedhq/leased/spring/**/*Test

.PHONY: check programs

check: programs
	$(MAVEN) test -Dtest='$(TESTS)' -Dsurefire.failIfNoSpecifiedTests=false

# The tests start these.
programs:
	go build -o build/ ../../cmd/leased ../../cmd/leasectl

# The client is built in the same run, so the starter is tested against this clone's.
MAVEN := mvn --batch-mode --quiet -Dstyle.color=never -f ../pom.xml -P example
# Short runs are quicker without the optimising compiler.
export MAVEN_OPTS += -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
TESTS := com/leasedhq/leased/spring/**/*Test,com/example/**/*Test

.PHONY: check check-with-client compile programs

check: programs
	$(MAVEN) test -Dtest='$(TESTS)' -Dsurefire.failIfNoSpecifiedTests=false

check-with-client: programs
	$(MAVEN) test

# Downloads the libraries too. Later runs reuse the classes.
compile:
	$(MAVEN) test-compile

# The tests start these.
programs:
	go build -o build/ ../../cmd/leased ../../cmd/leasectl

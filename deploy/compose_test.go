//go:build integration && linux

package deploy_test

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

type composeService struct {
	Command     []string
	Environment map[string]string
	Healthcheck struct{ Test []string }
	Ports       []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}
}

// publishedGateway is the host's address for the port on which the gateway listens.
func (s composeService) publishedGateway(t *testing.T) string {
	t.Helper()
	listen := s.Command[slices.Index(s.Command, "--gateway-listen")+1]
	for _, port := range s.Ports {
		if listen == ":"+strconv.Itoa(port.Target) {
			return port.HostIP + ":" + port.Published
		}
	}
	t.Fatalf("the gateway of %v is not published", s.Command)
	return ""
}

// startComposeMongo returns what turns the containers' addresses into loopback ones.
func startComposeMongo(t *testing.T, services map[string]composeService) *strings.Replacer {
	t.Helper()
	mongod, err := localmongo.Find(t.Context(), t.Output())
	must(t, err)
	var pairs []string
	for _, name := range []string{"mongo1", "mongo2", "mongo3"} {
		address := testbed.FreeAddress(t)
		pairs = append(pairs, name+":27017", address)
		_, port, _ := strings.Cut(address, ":")
		args := slices.DeleteFunc(services[name].Command[1:], func(arg string) bool { return arg == "--bind_ip_all" })
		tunables := services[name].Environment["GLIBC_TUNABLES"]
		if tunables != "glibc.pthread.rseq=1" {
			t.Errorf("%s would exit on Linux 6.19 to 7.0.13: its GLIBC_TUNABLES is %q", name, tunables)
		}
		command := exec.Command(mongod, append(args, "--bind_ip=127.0.0.1", "--port", port, "--nounixsocket", "--dbpath", t.TempDir())...)
		command.Env = append(command.Environ(), "GLIBC_TUNABLES="+tunables)
		testbed.StartProcess(t, command)
	}
	local := strings.NewReplacer(pairs...)

	var config bson.D
	must(t, bson.UnmarshalExtJSON([]byte(local.Replace(services["initiate"].Environment["REPLICA_SET"])), false, &config))
	first, err := mongo.Connect(options.Client().SetHosts(pairs[1:2]).SetDirect(true))
	must(t, err)
	defer func() { _ = first.Disconnect(t.Context()) }()
	testbed.Eventually(t, "the set to be initiated", func() bool {
		return first.Database("admin").RunCommand(t.Context(), bson.M{"replSetInitiate": config}).Err() == nil
	})
	return local
}

func TestComposeCommandsFormAWorkingService(t *testing.T) {
	t.Parallel()
	var project struct{ Services map[string]composeService }
	must(t, json.Unmarshal(run(t, "..", "docker-compose", "config", "--format", "json"), &project))
	for name, service := range project.Services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes a port on %q", name, port.HostIP)
			}
		}
	}
	leased, leasectl := testbed.Build(t, "cmd/leased"), testbed.Build(t, "cmd/leasectl")
	local := startComposeMongo(t, project.Services)

	// The instances start before the first election, as they do in containers.
	names := []string{"leased1", "leased2"}
	gateways := []string{testbed.FreeAddress(t), testbed.FreeAddress(t)}
	published := strings.NewReplacer(
		project.Services[names[0]].publishedGateway(t), gateways[0], project.Services[names[1]].publishedGateway(t), gateways[1])
	var addresses []string
	for i, name := range names {
		service := project.Services[name]
		command := exec.Command(leased, slices.Concat(service.Command, []string{"--gateway-listen", gateways[i]})...)
		for key, value := range service.Environment {
			command.Env = append(command.Env, key+"="+local.Replace(published.Replace(value)))
		}
		// StartInstance's listening flags come last, and so replace the file's.
		address := testbed.StartInstance(t, command).Address
		addresses = append(addresses, address)
		run(t, "", leasectl, slices.Concat(service.Healthcheck.Test[2:], []string{"--endpoints", address})...)
	}
	run(t, "", leasectl, "--endpoints", addresses[0], "acquire", "demo", "--ttl", "1h")
	if got := testbed.StartProcess(t, exec.Command(leasectl, "--endpoints", addresses[1], "acquire", "demo")).Wait(); got != 75 {
		t.Errorf("acquiring a held lease through the other instance exited %d", got)
	}
	expectCommit(t, fencedURI(t, addresses[1], "demo", insecure.NewCredentials(), ""), gateways, nil)
}

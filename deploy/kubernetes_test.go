//go:build integration && linux

package deploy_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc/credentials"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/testing/testcert"
)

type probe struct {
	Get   struct{ Path, Scheme string } `yaml:"httpGet"`
	Delay int                           `yaml:"initialDelaySeconds"`
}

type pod struct {
	Containers []struct {
		Args      []string
		Startup   probe `yaml:"startupProbe"`
		Liveness  probe `yaml:"livenessProbe"`
		Readiness probe `yaml:"readinessProbe"`
		Mounts    []struct {
			Name string
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
	}
}

// renderManifests returns the pod and its environment.
func renderManifests(t *testing.T) (found pod, environment []string) {
	t.Helper()
	for document := range bytes.SplitSeq(run(t, "", "kustomize", "build", "kubernetes"), []byte("\n---\n")) {
		var resource struct {
			Kind string
			Data map[string]string
			Spec struct{ Template struct{ Spec pod } }
		}
		must(t, yaml.Unmarshal(document, &resource))
		for key, value := range resource.Data {
			environment = append(environment, key+"="+value)
		}
		if resource.Kind == "StatefulSet" {
			found = resource.Spec.Template.Spec
		}
	}
	return found, environment
}

// Readiness is all that every version of Kubernetes waits for between two pods.
func TestKubernetesGivesClientsTimeToFindEachNewPod(t *testing.T) {
	t.Parallel()
	const lookupSeconds = 30
	rendered, _ := renderManifests(t)
	if delay := rendered.Containers[0].Readiness.Delay; delay < 2*lookupSeconds {
		t.Errorf("a new pod can be ready, and the next one stopped, after %d s", delay)
	}
	var service struct {
		Spec struct {
			PublishesUnready bool `yaml:"publishNotReadyAddresses"`
		}
	}
	must(t, yaml.Unmarshal(read(t, "kubernetes/service.yaml"), &service))
	if !service.Spec.PublishesUnready {
		t.Error("clients cannot look a new pod up during that delay")
	}
}

func TestKubernetesAdvertisesEachPodsGateway(t *testing.T) {
	t.Parallel()
	var set struct {
		Metadata struct{ Name string }
		Spec     struct {
			Replicas int
			Service  string `yaml:"serviceName"`
		}
	}
	must(t, yaml.Unmarshal(read(t, "kubernetes/statefulset.yaml"), &set))
	rendered, environment := renderManifests(t)
	var hosts []string
	for _, arg := range rendered.Containers[0].Args {
		if port, found := strings.CutPrefix(arg, "--gateway-listen=:"); found {
			for replica := range set.Spec.Replicas {
				hosts = append(hosts, fmt.Sprintf("%s-%d.%s:%s", set.Metadata.Name, replica, set.Spec.Service, port))
			}
		}
	}
	if want := "LEASED_GATEWAY_ADVERTISE=" + strings.Join(hosts, ","); !slices.Contains(environment, want) {
		t.Errorf("want %s in %v", want, environment)
	}
}

func TestKubernetesContainerPassesItsProbes(t *testing.T) {
	t.Parallel()
	rendered, environment := renderManifests(t)
	container, root := rendered.Containers[0], t.TempDir()
	leased, authority := testbed.Build(t, "cmd/leased"), testcert.NewAuthority(t)
	own := authority.Issue(t, "leased")
	hash := bytes.TrimSpace(run(t, root, leased, "credential", "credential"))

	// The secrets as docs/deployment.md creates them.
	secrets := map[string]map[string][]byte{
		"mongo": {"uri": []byte(testbed.Mongo(t))},
		"tls":   {"tls.crt": read(t, own.CertFile), "tls.key": read(t, own.KeyFile)},
		"auth":  {"auth.yaml": fmt.Appendf(nil, `principals: [{name: worker, credentials: [%q], allow: [{leases: ["*"], permissions: [hold, write]}]}]`, hash)},
	}
	for _, mount := range container.Mounts {
		for name, content := range secrets[mount.Name] {
			write(t, filepath.Join(root, mount.Path, name), content)
		}
	}
	command := exec.Command(leased)
	for _, arg := range container.Args {
		command.Args = append(command.Args, strings.Replace(arg, "=/", "="+root+"/", 1))
	}
	gateway := testbed.FreeAddress(t)
	command.Args = append(command.Args, "--gateway-listen", gateway, "--gateway-advertise", gateway)
	command.Env = environment
	instance := testbed.StartInstance(t, command)

	kubelet := http.Client{Transport: &http.Transport{TLSClientConfig: authority.ClientConfig(), DisableKeepAlives: true}}
	for _, probe := range []probe{container.Startup, container.Liveness, container.Readiness} {
		response, err := kubelet.Get(probe.Get.Scheme + "://" + instance.HTTPAddress + probe.Get.Path)
		must(t, err)
		_ = response.Body.Close()
		if response.StatusCode != http.StatusOK {
			t.Errorf("%s: %s", probe.Get.Path, response.Status)
		}
	}
	run(t, root, testbed.Build(t, "cmd/leasectl"), "--endpoints", instance.Address,
		"--tls-ca", authority.CertFile, "--credential-file", "credential", "acquire", "settlement/eu", "--ttl", "1h")
	credential := string(bytes.TrimSpace(read(t, filepath.Join(root, "credential"))))
	uri := fencedURI(t, instance.Address, "settlement/eu", credentials.NewTLS(authority.ClientConfig()), credential)
	expectCommit(t, uri, []string{gateway}, authority.ClientConfig())
}

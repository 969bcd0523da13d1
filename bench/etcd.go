package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// etcdMemberCommand, as the first argument, makes this program an etcd member.
const etcdMemberCommand = "etcd-member"

type etcdCluster struct {
	ids    []int
	client *etcd.Client
}

func (l *lab) startEtcd(ctx context.Context) (*etcdCluster, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	addresses, err := l.addresses(2 * l.members)
	if err != nil {
		return nil, err
	}
	endpoints, peers := addresses[:l.members], addresses[l.members:]
	var initial []string
	for index, address := range peers {
		initial = append(initial, fmt.Sprintf("etcd-%d=http://%s", index, address))
	}
	cluster := &etcdCluster{ids: make([]int, l.members)}
	err = inParallel(l.members, func(index int) (err error) {
		dir := filepath.Join(l.dir, fmt.Sprintf("etcd-%d", index))
		command := exec.Command(self, etcdMemberCommand, dir, endpoints[index], peers[index], strings.Join(initial, ","))
		cluster.ids[index], err = l.startServer(ctx, command, "http://"+endpoints[index]+"/readyz")
		return err
	})
	if err != nil {
		return nil, err
	}

	// The callers talk to the leader, which spares each request a hop.
	for _, endpoint := range endpoints {
		client, err := etcd.New(etcd.Config{Endpoints: []string{endpoint}, Context: ctx, Logger: zap.NewNop()})
		if err != nil {
			return nil, err
		}
		l.onClose(func() { _ = client.Close() })
		status, err := client.Status(ctx, endpoint)
		if err != nil {
			return nil, err
		}
		if status.Leader == status.Header.GetMemberId() {
			cluster.client = client
			return cluster, nil
		}
	}
	return nil, errors.New("no etcd member is the leader")
}

func (c *etcdCluster) servers() processes { return processes{"etcd": c.ids} }

// sessions opens one session for each caller, to be used for all its locks.
func (c *etcdCluster) sessions(callers int) ([]*concurrency.Session, error) {
	sessions := make([]*concurrency.Session, callers)
	return sessions, inParallel(callers, func(caller int) (err error) {
		sessions[caller], err = concurrency.NewSession(c.client)
		return err
	})
}

// serveEtcdMember runs one member, with etcd's default settings, until it is killed.
func serveEtcdMember(arguments []string) error {
	if len(arguments) != 4 {
		return errors.New(etcdMemberCommand + " takes a directory, a client address, a peer address and the cluster")
	}
	config := embed.NewConfig()
	config.Dir, config.Name, config.InitialCluster = arguments[0], filepath.Base(arguments[0]), arguments[3]
	clients, peers := []url.URL{{Scheme: "http", Host: arguments[1]}}, []url.URL{{Scheme: "http", Host: arguments[2]}}
	config.ListenClientUrls, config.AdvertiseClientUrls = clients, clients
	config.ListenPeerUrls, config.AdvertisePeerUrls = peers, peers
	// Under load its warnings about slow requests would slow it further.
	config.LogLevel = "error"
	member, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	defer member.Close()
	return <-member.Err()
}

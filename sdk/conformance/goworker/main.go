// Command goworker is the conformance suite's worker for the Go client.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/sdk/conformance/internal/protocol"
)

type worker struct {
	client *client.Client
	output sync.Mutex
}

func main() {
	w := &worker{}
	calls := map[string]*call{}
	input := json.NewDecoder(os.Stdin)
	for {
		c := &call{worker: w, finish: make(chan protocol.Command, 1)}
		if err := input.Decode(&c.Command); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		ctx, cancel := context.WithCancel(context.Background())
		c.cancel, c.target = cancel, calls[c.Target]
		calls[c.ID] = c
		go func() {
			if done, err := c.perform(ctx); err != nil {
				c.emit("error", describeError(err))
			} else {
				c.emit("done", done)
			}
		}()
	}
}

func (c *call) perform(ctx context.Context) (done protocol.Event, err error) {
	switch c.Op {
	case "connect":
		c.client, err = connect(c.Command)
	case "lead":
		err = c.lead(ctx)
	case "acquire":
		err = c.acquire(ctx)
	case "finish":
		c.target.finish <- c.Command
	case "cancel":
		c.target.cancel()
	case "status":
		done.Status, _ = c.target.status.Load().(string)
	case "fenced_uri":
		done.URI, err = c.target.lease.Load().FencedURI(ctx, c.Database)
	case "set_value":
		err = c.target.lease.Load().SetValue(ctx, c.Value)
	case "increment", "write_sample":
		done.Results, err = c.write(ctx, c.target.lease.Load())
	case "watch":
		err = c.watch(ctx)
	default:
		err = fmt.Errorf("unknown op %q", c.Op)
	}
	return done, err
}

func (c *call) emit(kind string, event protocol.Event) {
	c.output.Lock()
	defer c.output.Unlock()
	event.ID, event.Event = c.ID, kind
	if err := json.NewEncoder(os.Stdout).Encode(event); err != nil {
		log.Fatal(err)
	}
}

func connect(command protocol.Command) (*client.Client, error) {
	options := []client.Option{client.Credential(command.Credential)}
	if command.TLSCA != "" {
		authorities, err := os.ReadFile(command.TLSCA)
		if err != nil {
			return nil, err
		}
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(authorities)
		if command.TLSCert != "" {
			certificate, err := tls.LoadX509KeyPair(command.TLSCert, command.TLSKey)
			if err != nil {
				return nil, err
			}
			config.Certificates = []tls.Certificate{certificate}
		}
		options = append(options, client.TLS(config))
	}
	return client.New(command.Endpoints, options...)
}

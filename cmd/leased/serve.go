package main

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/server"
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name:  "serve",
		Usage: "run an instance on your MongoDB",
		Description: `Any number of instances may share one database. On TERM or INT an instance drains:
it finishes the calls in flight, sends waiters and watchers elsewhere, and ends no tenure.

Examples:
  leased serve --mongo-uri 'mongodb://db1,db2,db3/?replicaSet=rs0' --allow-write 'settlement/*=bank.payments'
  leased serve --mongo-uri-file /run/secrets/mongo-uri --listen :7420 --http-listen :7421 \
      --tls-cert server.pem --tls-key server-key.pem --auth-file auth.yaml`,
		Flags: slices.Concat(mongoFlags(), []cli.Flag{
			&cli.StringSliceFlag{
				Name:  "allow-write",
				Usage: "a `RULE`, LEASES=DATABASE.COLLECTION, that lets leases write a collection [$LEASED_ALLOW_WRITE, separated by commas]",
			},
			&cli.StringSliceFlag{
				Name:  "allow-read",
				Usage: "a `RULE` of the same form that lets leases read a collection through the gateway [$LEASED_ALLOW_READ]",
			},
			textFlag("gateway-advertise", "", "`HOST:PORT,...` to put in URIs (default: the gateways of all live instances)"),
			&cli.BoolFlag{Name: "http-api", Usage: "also serve every call as HTTP/JSON, on --http-listen", Sources: variable("http-api")},
			fileFlag("tls-cert", "PEM `FILE` with the certificate of all listeners"),
			fileFlag("tls-key", "PEM `FILE` with that certificate's key"),
			fileFlag("tls-client-ca", "PEM `FILE` with the authorities that sign client certificates"),
			fileFlag("auth-file", "YAML `FILE` of principals and their permissions"),
			&cli.BoolFlag{Name: "insecure", Usage: "listen beyond loopback without TLS and authentication", Sources: variable("insecure")},
		}, instanceFlags()),
		Before: refuseArguments,
		Action: serve,
	}
}

func serve(ctx context.Context, command *cli.Command) error {
	config, err := instanceConfig(command)
	if err != nil {
		return err
	}
	if config.MongoURI, err = mongoURI(command); err != nil {
		return err
	}
	config.Database = database(command)
	config.AllowWrite = policy(command, "allow-write", "LEASED_ALLOW_WRITE")
	config.AllowRead = policy(command, "allow-read", "LEASED_ALLOW_READ")
	config.GatewayAdvertise = splitList(command.String("gateway-advertise"))
	config.TLSCert, config.TLSKey = command.String("tls-cert"), command.String("tls-key")
	config.TLSClientCA, config.AuthFile = command.String("tls-client-ca"), command.String("auth-file")
	config.HTTPAPI = command.Bool("http-api")
	config.Insecure = command.Bool("insecure")
	return runInstance(ctx, config)
}

// policy splits the variable but never the flag, so that a lease's name may
// hold a comma.
func policy(command *cli.Command, flag, variable string) []string {
	if command.IsSet(flag) {
		return command.StringSlice(flag)
	}
	return splitList(os.Getenv(variable))
}

func splitList(text string) []string {
	var entries []string
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if entry = strings.TrimSpace(entry); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

// runInstance serves until ctx ends. Both serve and dev come through here.
func runInstance(ctx context.Context, config server.Config) error {
	stop, err := startTelemetry(ctx, &config)
	if err != nil {
		return err
	}
	defer stop()
	return server.Run(ctx, config)
}

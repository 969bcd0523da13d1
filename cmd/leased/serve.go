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
			fileFlag("tls-cert", "PEM `FILE` with the certificate of both listeners"),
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
	config.AllowWrite = writePolicy(command)
	config.TLSCert, config.TLSKey = command.String("tls-cert"), command.String("tls-key")
	config.TLSClientCA, config.AuthFile = command.String("tls-client-ca"), command.String("auth-file")
	config.Insecure = command.Bool("insecure")
	return runInstance(ctx, config)
}

// writePolicy splits the variable but never the flag, so that a lease's name may
// hold a comma.
func writePolicy(command *cli.Command) []string {
	if command.IsSet("allow-write") {
		return command.StringSlice("allow-write")
	}
	var entries []string
	for entry := range strings.FieldsFuncSeq(os.Getenv("LEASED_ALLOW_WRITE"), func(r rune) bool { return r == ',' || r == '\n' }) {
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

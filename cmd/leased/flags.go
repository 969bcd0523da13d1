package main

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/wire"
	"github.com/leasedhq/leased/server"
)

const defaultDatabase = "leased"

// maxURIFileBytes keeps a wrong path, such as a log's, from being read whole.
const maxURIFileBytes = 64 << 10

// variable is the LEASED_* variable of a flag.
func variable(flag string) cli.ValueSourceChain {
	return cli.EnvVars("LEASED_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

func textFlag(name, value, help string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: value, Usage: help, Sources: variable(name)}
}

func fileFlag(name, help string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: help, Sources: variable(name), TakesFile: true}
}

// mongoFlags say where the service keeps its data.
func mongoFlags() []cli.Flag {
	return []cli.Flag{
		textFlag("mongo-uri", "", "`URI` of a replica set or a sharded cluster"),
		fileFlag("mongo-uri-file", "`FILE` that holds the URI, which keeps its password out of the process list"),
		textFlag("database", defaultDatabase, "`NAME` of the database for the service's own collections"),
	}
}

// instanceFlags are those that dev and serve share.
func instanceFlags() []cli.Flag {
	return []cli.Flag{
		textFlag("listen", wire.DefaultEndpoint, "`HOST:PORT` for gRPC"),
		textFlag("http-listen", "127.0.0.1:7421", "`HOST:PORT` for /healthz, /readyz, /metrics, the status page and the HTTP/JSON API"),
		textFlag("gateway-listen", "", "`HOST:PORT` for the gateway, which speaks MongoDB's protocol (default: none for serve, a free port for dev)"),
		textFlag("history-retention", "30d", "keep past tenures for this `DURATION`"),
		textFlag("job-retention", "90d", "keep job keys completed for this `DURATION`"),
		textFlag("log-format", "text", "`FORMAT` of the log on stderr: text or json"),
		textFlag("log-level", "info", "lowest `LEVEL` to log: debug, info, warn or error"),
	}
}

// database takes an empty variable for an unset one.
func database(command *cli.Command) string {
	return cmp.Or(command.String("database"), defaultDatabase)
}

func mongoURI(command *cli.Command) (string, error) {
	uri, path := strings.TrimSpace(command.String("mongo-uri")), command.String("mongo-uri-file")
	switch {
	case uri != "" && path != "":
		return "", usage(command, "give --mongo-uri (LEASED_MONGO_URI) or --mongo-uri-file (LEASED_MONGO_URI_FILE), not both")
	case uri != "":
		return uri, nil
	case path == "":
		return "", usage(command, "give --mongo-uri or --mongo-uri-file; to try leased without a MongoDB, run 'leased dev'")
	case strings.Contains(path, "://"):
		return "", usage(command, "--mongo-uri-file takes the path of a file; a URI belongs after --mongo-uri")
	}
	uri, err := readURIFile(path)
	if err != nil {
		return "", fmt.Errorf("--mongo-uri-file: %w", err)
	}
	return uri, nil
}

func readURIFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxURIFileBytes+1))
	if err != nil {
		return "", err
	}
	uri := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	switch {
	case uri == "":
		return "", fmt.Errorf("%s is empty", path)
	case len(content) > maxURIFileBytes || strings.ContainsAny(uri, "\r\n\x00") || !utf8.ValidString(uri):
		return "", fmt.Errorf("%s must hold only the URI, as one line of UTF-8", path)
	}
	return uri, nil
}

// instanceConfig reads instanceFlags.
func instanceConfig(command *cli.Command) (server.Config, error) {
	config := server.Config{Listen: command.String("listen"), HTTPListen: command.String("http-listen"), GatewayListen: command.String("gateway-listen")}
	var err error
	if config.HistoryRetention, err = retention(command, "history-retention"); err != nil {
		return config, err
	}
	if config.JobRetention, err = retention(command, "job-retention"); err != nil {
		return config, err
	}
	config.Logger, err = newLogger(command)
	return config, err
}

// retention reads a duration that may be given in days. Zero stands for the default.
func retention(command *cli.Command, flag string) (time.Duration, error) {
	text := command.String(flag)
	if text == "" {
		return 0, nil
	}
	duration, err := time.ParseDuration(text)
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(count, 10, 16)
		duration = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || duration <= 0 {
		return 0, usage(command, "--%s needs a positive duration such as 30d or 12h, not %q", flag, text)
	}
	return duration, nil
}

func newLogger(command *cli.Command) (*slog.Logger, error) {
	var level slog.Level
	if text := command.String("log-level"); text != "" && level.UnmarshalText([]byte(text)) != nil {
		return nil, usage(command, "--log-level must be debug, info, warn or error, not %q", text)
	}
	settings := &slog.HandlerOptions{Level: level}
	switch format := command.String("log-format"); format {
	case "text", "":
		return slog.New(slog.NewTextHandler(os.Stderr, settings)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, settings)), nil
	default:
		return nil, usage(command, "--log-format must be text or json, not %q", format)
	}
}

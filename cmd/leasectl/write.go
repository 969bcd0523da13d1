package main

import (
	"context"
	"slices"

	"github.com/urfave/cli/v3"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl"
)

func writeCommand() *cli.Command {
	return &cli.Command{
		Name: "write", Usage: "change MongoDB, only if the tenure is current",
		UsageText: `leasectl write NAME --generation N --collection DB.COLL --insert DOC
leasectl write NAME --generation N --collection DB.COLL --filter DOC (--update DOC | --replace DOC | --delete)
leasectl write NAME --generation N --file OPERATIONS`,
		Description: `The write applies whole or not at all. Exits 3 if the tenure has ended.
Documents are MongoDB Extended JSON. An operations file holds JSON objects, one
after another or in an array, with the operation's flags as keys.

Examples:
  leasectl write billing --generation 7 --collection bank.payments --insert '{"_id": 1}'
  leasectl write billing --generation 7 --collection bank.payments \
    --filter '{"_id": 1}' --update '{"$set": {"paid": true}}' --expect-matched 1
  echo '{"collection": "bank.payments", "filter": {"_id": 1}, "delete": true}' |
    leasectl write billing --generation 7 --file -`,
		Flags: slices.Concat([]cli.Flag{
			generationFlag(inheritedGenerationUsage),
			alsoTenureFlag(),
			requiredText("request-id", "an `ID` under which the write applies once, however often it is repeated"),
			&cli.BoolFlag{Name: "complete-job", Usage: "complete the tenure's job key in the same transaction"},
			&cli.StringFlag{Name: "file", Usage: "read the operations from this `FILE`; - is standard input", TakesFile: true},
		}, operationFlags()),
		Action: onTenures(func(ctx context.Context, command *cli.Command, session *leasectl.Session, target tenure, also []*leasedv1.TenureID) error {
			operations, err := readOperations(command)
			if err != nil {
				return err
			}
			return session.Write(ctx, &leasedv1.FencedWriteRequest{
				Name: target.name, Generation: target.generation, Operations: operations,
				RequestId: command.String("request-id"), CompleteJob: command.Bool("complete-job"),
			}, also)
		}),
	}
}

// operationFlags may each come once, so that a second operation is not silently dropped.
func operationFlags() []cli.Flag {
	text := func(name, usage string) cli.Flag { return &cli.StringFlag{Name: name, Usage: usage, OnlyOnce: true} }
	return []cli.Flag{
		text("collection", "write to this `DATABASE.COLLECTION`"),
		text("insert", "insert this `DOCUMENT`"),
		text("filter", "act on what this `DOCUMENT` matches; {} matches everything"),
		text("update", "apply this `DOCUMENT` of operators, or an array of stages"),
		text("replace", "replace the match with this `DOCUMENT`"),
		&cli.BoolFlag{Name: "delete", Usage: "delete the match"},
		&cli.BoolFlag{Name: "upsert", Usage: "insert if an update or replace matches nothing"},
		&cli.BoolFlag{Name: "many", Usage: "update or delete every match, not only the first"},
		&cli.Int64Flag{
			Name: "expect-matched", Usage: "apply nothing unless exactly `N` documents match",
			Config: cli.IntegerConfig{Base: 10}, HideDefault: true,
		},
	}
}

func readOperations(command *cli.Command) ([]*leasedv1.Operation, error) {
	given := map[string]any{}
	for _, flag := range operationFlags() {
		name := flag.Names()[0]
		switch text, isText := command.Value(name).(string); {
		case !command.IsSet(name):
		case command.IsSet("file"):
			return nil, usagef(command, "--%s cannot be combined with --file", name)
		case isText && name != "collection":
			given[name] = leasectl.Document(text)
		default:
			given[name] = command.Value(name)
		}
	}
	kinds := slices.DeleteFunc([]string{"insert", "update", "replace", "delete"}, func(name string) bool { return given[name] == nil })
	switch {
	case command.IsSet("file"):
		return leasectl.ReadOperations(command.String("file"))
	case len(kinds) != 1:
		return nil, usagef(command, "give exactly one of --insert, --update, --replace, --delete and --file")
	case given["collection"] == nil:
		return nil, usagef(command, "--collection is required")
	default:
		return leasectl.ParseOperation(given)
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/service/access"
)

func credentialCommand() *cli.Command {
	return &cli.Command{
		Name:      "credential",
		Usage:     "make a bearer credential, and its hash for the auth file",
		ArgsUsage: "[FILE]",
		Description: `The credential is the client's secret. Its hash goes under "credentials" in --auth-file.
With FILE, the credential goes into that new file, which only you can read, and only the
hash is printed. Without FILE, both are printed.

Examples:
  leased credential settlement.credential
  leasectl --credential-file settlement.credential list`,
		Action: makeCredential,
	}
}

func makeCredential(_ context.Context, command *cli.Command) error {
	if command.NArg() > 1 {
		return usage(command, "give at most one FILE")
	}
	credential, hash := access.NewCredential()
	if command.NArg() == 0 {
		_, err := fmt.Fprintf(command.Root().Writer, "credential: %s\nhash: %s\n", credential, hash)
		return err
	}
	if err := writeSecret(command.Args().First(), credential); err != nil {
		return err
	}
	_, err := fmt.Fprintln(command.Root().Writer, hash)
	return err
}

func writeSecret(path, secret string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists and may hold a credential that is in use; name a new file", path)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, secret)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

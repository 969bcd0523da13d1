package leasectl

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/operation"
	"github.com/leasedhq/leased/internal/wire"
)

// ReadOperations reads an operations file, or standard input for "-".
func ReadOperations(path string) ([]*leasedv1.Operation, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("--file: %w", err)
		}
		defer func() { _ = file.Close() }()
	}
	operations, err := operation.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return operations, nil
}

// Document is Extended JSON as the user typed it.
type Document string

// ParseOperation turns flags into an operation. It reads them as an entry of an
// operations file, whose keys they are, so that both forms obey the same rules.
func ParseOperation(flags map[string]any) ([]*leasedv1.Operation, error) {
	entry := make(map[string]any, len(flags))
	for name, value := range flags {
		if document, ok := value.(Document); ok {
			var raw json.RawMessage
			if err := json.Unmarshal([]byte(document), &raw); err != nil {
				return nil, Usagef("--%s must be JSON: %w; %s", name, err, operation.SyntaxAdvice)
			}
			value = raw
		}
		entry[strings.ReplaceAll(name, "-", "_")] = value
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(entry); err != nil {
		return nil, err
	}
	operations, err := operation.ReadFile(&text)
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		refusal.Message = strings.TrimPrefix(refusal.Message, "line 1: ")
	}
	return operations, err
}

// Write makes a fenced write. If its outcome stays unknown, the error says how to learn it.
func (s *Session) Write(ctx context.Context, request *leasedv1.FencedWriteRequest, also []*leasedv1.TenureID) error {
	if err := wire.CheckLabel("--request-id", request.GetRequestId()); err != nil {
		return err
	}
	request.RequestId = cmp.Or(request.GetRequestId(), rand.Text())
	var response *leasedv1.FencedWriteResponse
	var maybeApplied bool
	var err error
	code := untilInterrupted(ctx, func(ctx context.Context) {
		response, maybeApplied, err = s.pool.Write(ctx, request, also, s.connection.Timeout)
	})
	switch {
	case err == nil:
		return s.print.Written(response)
	case maybeApplied:
		return &ExitError{cmp.Or(code, exitFailed), fmt.Errorf(
			"the outcome is unknown; to learn it, repeat the write within 10 minutes with --request-id %s: %w", request.GetRequestId(), err)}
	default:
		return explain(err)
	}
}

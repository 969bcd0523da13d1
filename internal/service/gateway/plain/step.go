package plain

import (
	"context"
	"encoding/base64"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/service/gateway"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/store"
)

// retryPause is short beside an election, and long enough not to add to an overload.
const retryPause = 100 * time.Millisecond

// The details of a step's refusal. With the entries of its response, they are stored in receipts.
const (
	detailPosition  = "position"
	detailReport    = "report"
	detailOfCommand = "of_command"
)

// step is consecutive statements of a command, for one transaction. It is their instance.Judge.
type step struct {
	// foreseen has a place for each statement that the step covers. One that is not nil
	// holds the error that the statement would meet, and the statement is not sent.
	foreseen []entry
	sent     []store.Statement
	// documents is about how many the statements change.
	documents int
}

func stepOf(statement store.Statement, documents int) *step {
	return &step{foreseen: make([]entry, 1), sent: []store.Statement{statement}, documents: documents}
}

// Answer lays the entries of all the covered statements end to end.
func (s *step) Answer(results []store.Result) ([]byte, *lease.Refusal) {
	response := make([]byte, 0, 32*len(s.foreseen))
	next := 0
	for _, foreseen := range s.foreseen {
		if foreseen != nil {
			response = append(response, foreseen...)
			continue
		}
		response = appendResult(response, results[next])
		next++
	}
	return response, nil
}

// Refuse records MongoDB's error, and the position of the statement that met it.
func (s *step) Refuse(_ []store.Result, rejection *store.Error) *lease.Refusal {
	refusal := lease.Refuse(lease.CauseRejected, "MongoDB's error %d", rejection.Code).
		With(detailReport, base64.StdEncoding.EncodeToString(errorEntry(rejection))).
		With(detailOfCommand, rejection.OfCommand)
	if rejection.Culprit == nil {
		return refusal
	}
	sent := 0
	for position, foreseen := range s.foreseen {
		if foreseen != nil {
			continue
		}
		if sent == rejection.Culprit.Statement {
			return refusal.With(detailPosition, position)
		}
		sent++
	}
	return refusal
}

// setback is why a step applied nothing, though the tenure lasts.
type setback struct {
	// blocked is by other transactions, and slow by the step's own work.
	blocked, slow bool
	// report is MongoDB's error otherwise, and ofCommand says that it failed the whole command.
	report    entry
	ofCommand bool
	// position is that of the failed statement in the step, or -1.
	position int
}

// tooMuch reports whether a step with less in it might succeed.
func (s *setback) tooMuch() bool {
	const transactionTooLarge, tooLargeForCache = 257, 388
	code := s.report.code()
	return s.blocked || s.slow || code == transactionTooLarge || code == tooLargeForCache
}

// take commits the command's next step. It returns the entries of the statements that
// the step covered, or a setback. If the step has a receipt, both are the receipt's.
func (c *command) take(ctx context.Context, s *step) ([]entry, *setback, error) {
	answer, err := c.submit(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	c.steps++
	c.commit = answer.Commit
	refusal := answer.Outcome.Refusal
	if refusal == nil {
		entries := splitEntries(answer.Response)
		c.partsRemain = c.partsRemain || len(entries) > 0
		return entries, nil, nil
	}

	switch refusal.Cause {
	case lease.CauseRejected:
		return nil, rejected(refusal.Details), nil
	case lease.CauseTimeout:
		blocked := refusal.Details[instance.DetailBlocked] != ""
		return nil, &setback{blocked: blocked, slow: !blocked, position: -1}, nil
	case lease.CauseStale:
		reason := strings.TrimPrefix(refusal.Details["end_reason"], "UNSPECIFIED")
		return nil, nil, gateway.Stale(c.ended(refusal), lease.EndReason(strings.ToLower(reason)), c.partsRemain)
	default:
		return nil, nil, errNumberReused
	}
}

// ended is the tenure that a refusal for CauseStale is about. It names a lease only if there are several.
func (c *command) ended(refusal *lease.Refusal) store.TenureID {
	for _, tenure := range c.Tenures {
		if tenure.Name == refusal.Details["name"] {
			return tenure
		}
	}
	return c.Tenures[0]
}

var errNumberReused = protocol.Errorf(protocol.BadValue, "this session has used the txnNumber for another command")

func rejected(details map[string]string) *setback {
	report, _ := base64.StdEncoding.DecodeString(details[detailReport]) // Refuse encoded it.
	position, err := strconv.Atoi(details[detailPosition])
	if err != nil {
		position = -1
	}
	return &setback{report: report, ofCommand: details[detailOfCommand] == "true", position: position}
}

// submit repeats a step until its outcome is known, which its request id makes safe.
func (c *command) submit(ctx context.Context, s *step) (coordinator.Answer, error) {
	var firstFailure time.Time
	for {
		answer, err := c.leases.Apply(ctx, &instance.Write{
			Write:     store.Write{Name: c.Tenures[0].Name, Generation: c.Tenures[0].Generation, Also: c.Tenures[1:], Statements: s.sent},
			RequestID: c.id + "/" + strconv.Itoa(c.steps), Documents: s.documents, Judge: s,
			// Like MongoDB, this does not compare a retry's documents: a driver may encode them afresh.
			Digest: []byte(c.Command.Name),
		})
		if err == nil {
			return answer, nil
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		if time.Since(firstFailure) > upstream.Patience {
			return answer, err
		}
		select {
		case <-ctx.Done():
			return answer, ctx.Err()
		case <-time.After(retryPause):
		}
	}
}

func splitEntries(response []byte) []entry {
	var entries []entry
	for {
		next, rest, ok := bsoncore.ReadDocument(response)
		if !ok {
			return entries
		}
		entries = append(entries, entry(next))
		response = rest
	}
}

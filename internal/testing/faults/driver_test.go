//go:build faults

package faults

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/history"
)

// driver is MongoDB's Go driver on the URI of one tenure. It chooses instances, and retries, by itself.
type driver struct {
	*run
	tenure history.Call
	data   *mongo.Database
}

// fencedURI asks the instance that granted a tenure.
func (r *run) fencedURI(tenure history.Call) (string, error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	const settings = "&w=1&journal=false"
	leases, request := r.instances[tenure.Instance].leases, &leasedv1.FencedURIRequest{Name: tenure.Name, Generation: tenure.Generation}
	if len(tenure.Also) > 0 {
		answer, err := leases.JointURI(ctx, &leasedv1.JointURIRequest{Uri: request, Also: alsoOf(&tenure)})
		return answer.GetUri() + settings, err
	}
	answer, err := leases.FencedURI(ctx, request)
	return answer.GetUri() + settings, err
}

// openDriver connects to the gateways of some instances, through their faulty networks.
func (r *run) openDriver(tenure history.Call, instances ...*instance) (*driver, error) {
	uri, err := r.fencedURI(tenure)
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, i := range instances {
		hosts = append(hosts, i.gatewayAddress)
	}
	client, err := mongo.Connect(options.Client().ApplyURI(uri).SetHosts(hosts).SetMonitor(&event.CommandMonitor{Started: noteSending}))
	if err != nil {
		return nil, err
	}
	return &driver{r, tenure, client.Database(dataDatabase)}, nil
}

func (d *driver) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = d.data.Client().Disconnect(ctx)
}

// request records each sending of one request by a driver as a call of its own.
type request struct {
	*run
	call history.Call
	// last names the command that completes the request, which the driver may send again.
	last string
	// open says that the call is on its way, and complete that its last command is.
	open, complete bool
}

type requestKey struct{}

func noteSending(ctx context.Context, started *event.CommandStartedEvent) {
	q, recorded := ctx.Value(requestKey{}).(*request)
	if !recorded {
		return
	}
	if q.complete {
		q.settle(history.Unknown, "the driver sent it again")
	}
	if !q.open {
		q.open = true
		q.call.Sent = q.now()
		q.call.Instance = slices.IndexFunc(q.instances, func(i *instance) bool { return strings.HasPrefix(started.ConnectionID, i.gatewayAddress+"[") })
	}
	q.complete = started.CommandName == q.last
}

func (q *request) settle(outcome history.Outcome, result string) {
	q.call.Outcome = outcome
	q.call.Result = result
	q.call.Blamed = blamedIn(result)
	q.call.Answered = q.now()
	if q.open {
		q.record(func(h *history.History) { h.Calls = append(h.Calls, q.call) })
	}
	q.open = false
	q.complete = false
}

// send has the driver do some work for the request, and returns its last call.
func (q *request) send(timeout time.Duration, work func(context.Context) error) history.Call {
	ctx, cancel := context.WithTimeout(context.WithValue(q.t.Context(), requestKey{}, q), timeout)
	defer cancel()
	if err := work(ctx); err != nil {
		q.settle(outcomeOf(err), err.Error())
	} else {
		q.settle(history.Done, "")
	}
	return q.call
}

// outcomeOf reads an error as a program must: by its code and its labels.
func outcomeOf(err error) history.Outcome {
	failure, answered := errors.AsType[mongo.ServerError](err)
	switch {
	case !answered, mongo.IsNetworkError(err), mongo.IsTimeout(err), errors.Is(err, context.Canceled):
		return history.Unknown
	case failure.HasErrorCode(int(protocol.StaleGeneration.Number)):
		return history.Lost
	case failure.HasErrorLabel("UnknownTransactionCommitResult"), failure.HasErrorLabel(protocol.RetryableWrite),
		failure.HasErrorCode(int(protocol.HostUnreachable.Number)):
		return history.Unknown
	case failure.HasErrorLabel(protocol.TransientTransaction):
		return history.Rejected
	default:
		return history.Unexpected
	}
}

func (d *driver) newWrite(route history.Route, last string) *request {
	write := d.under(d.tenure, history.Write)
	write.Route = route
	return &request{run: d.run, call: write, last: last}
}

// decodeCount reads a ledger's count. One that does not exist has none.
func decodeCount(found *mongo.SingleResult) (int, error) {
	var ledger struct{ Count int }
	if err := found.Decode(&ledger); err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return 0, err
	}
	return ledger.Count, nil
}

func entryOf(write history.Call) bson.M {
	return bson.M{"$inc": bson.M{"count": 1}, "$push": bson.M{"order": write.Request}}
}

// write adds to the ledger with a retryable write, whose answer is the count before it.
func (d *driver) write(timeout time.Duration) history.Call {
	q := d.newWrite(history.Retryable, "findAndModify")
	return q.send(timeout, func(ctx context.Context) (err error) {
		settings := options.FindOneAndUpdate().SetUpsert(true).SetProjection(bson.M{"count": 1})
		q.call.Count, err = decodeCount(d.data.Collection("ledgers").FindOneAndUpdate(ctx, bson.M{"_id": q.call.Name}, entryOf(q.call), settings))
		return err
	})
}

// read counts the ledger's writes, on a secondary if there is one.
func (d *driver) read(timeout time.Duration) history.Call {
	q := &request{run: d.run, call: d.under(d.tenure, history.GatewayRead), last: "find"}
	q.call.Also = d.tenure.Also
	ledgers := d.data.Collection("ledgers", options.Collection().SetReadPreference(readpref.SecondaryPreferred()))
	return q.send(timeout, func(ctx context.Context) (err error) {
		q.call.Count, err = decodeCount(ledgers.FindOne(ctx, bson.M{"_id": q.call.Name}))
		return err
	})
}

// stage starts a transaction that reads the ledger, adds to it and inserts a row. It sets the write's Count.
func stage(ctx context.Context, session *mongo.Session, write *history.Call) (err error) {
	if err := session.StartTransaction(); err != nil {
		return err
	}
	ctx = mongo.NewSessionContext(ctx, session)
	data := session.Client().Database(dataDatabase)
	if write.Count, err = decodeCount(data.Collection("ledgers").FindOne(ctx, bson.M{"_id": write.Name})); err != nil {
		return err
	}
	if _, err := data.Collection("ledgers").UpdateByID(ctx, write.Name, entryOf(*write), options.UpdateOne().SetUpsert(true)); err != nil {
		return err
	}
	_, err = data.Collection("rows").InsertOne(ctx, bson.M{"name": write.Name, "request": write.Request})
	return err
}

// transact adds to the ledger in a transaction, and sends its commit once more if the outcome
// is unknown. A meanwhile that is not nil runs between the last statement and the commit.
func (d *driver) transact(timeout time.Duration, meanwhile func()) history.Call {
	session, err := d.data.Client().StartSession()
	if err != nil {
		d.t.Error(err)
		return history.Call{}
	}
	defer func() {
		ctx, cancel := context.WithTimeout(d.t.Context(), time.Second)
		defer cancel()
		session.EndSession(ctx)
	}()

	q := d.newWrite(history.Transaction, "commitTransaction")
	q.call.Slow = meanwhile != nil
	staged := false
	answer := q.send(timeout, func(ctx context.Context) error {
		if err := stage(ctx, session, &q.call); err != nil {
			return err
		}
		staged = true
		if meanwhile != nil {
			meanwhile()
		}
		return session.CommitTransaction(ctx)
	})
	if staged && answer.Outcome == history.Unknown {
		return q.send(patience, session.CommitTransaction)
	}
	return answer
}

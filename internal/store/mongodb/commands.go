package mongodb

import (
	"errors"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/store"
)

// runBulk sends one bulkWrite command, which MongoDB has from 8.0.
func (t *transaction) runBulk(statements []store.Statement, each bool) (results []store.Result, matched int64, err error) {
	type namespace struct{ database, collection string }
	var namespaces []namespace
	command := newBuilder(commandSize(statements)).number("bulkWrite", 1).flag("errorsOnly", !each).array("ops")
	for i := range statements {
		s := &statements[i]
		target := slices.Index(namespaces, namespace{s.Database, s.Collection})
		if target < 0 {
			target = len(namespaces)
			namespaces = append(namespaces, namespace{s.Database, s.Collection})
		}
		command.document(strconv.Itoa(i))
		switch s.Kind {
		case store.Insert:
			command.number("insert", int64(target)).raw("document", s.Document)
		case store.Update, store.Replace:
			command.number("update", int64(target)).raw("filter", s.Filter).modification("updateMods", s).flag("multi", s.Many).flag("upsert", s.Upsert)
		case store.Delete:
			command.number("delete", int64(target)).raw("filter", s.Filter).flag("multi", s.Many)
		}
		command.bulkOptions(s.Options).end()
	}
	command.end().array("nsInfo")
	for i, target := range namespaces {
		command.document(strconv.Itoa(i)).text("ns", target.database+"."+target.collection).end()
	}
	reply, err := t.send(t.store.admin, command.end())
	if err != nil {
		return nil, 0, err
	}
	results, err = bulkResults(reply)
	if err == nil && each && len(results) != len(statements) {
		// Only upserted ids of many megabytes overflow the reply's first batch.
		err = &statementError{Index: len(results), Code: codeTooLarge, Message: "the results do not fit in one reply"}
	}
	return results, integer(reply, "nMatched") + integer(reply, "nUpserted"), err
}

func bulkResults(reply bson.Raw) ([]store.Result, error) {
	batch, _ := reply.Lookup("cursor", "firstBatch").ArrayOK()
	entries, err := batch.Values()
	if err != nil {
		return nil, err
	}
	results := make([]store.Result, 0, len(entries))
	for _, value := range entries {
		entry, _ := value.DocumentOK()
		if integer(entry, "ok") != 1 {
			return results, bulkError(reply, entry)
		}
		results = append(results, store.Result{Count: integer(entry, "n"), Modified: integer(entry, "nModified"), UpsertedID: entry.Lookup("upserted", "_id")})
	}
	return results, nil
}

func bulkError(reply, entry bson.Raw) *statementError {
	refused := &statementError{Index: int(integer(entry, "idx")), Code: int(integer(entry, "code")), Report: entry}
	refused.Message, _ = entry.Lookup("errmsg").StringValueOK()
	refused.Info, _ = entry.Lookup("errInfo").DocumentOK()
	_ = reply.Lookup("errorLabels").Unmarshal(&refused.Labels) // Most replies have none.
	return refused
}

// runAlike sends statements of one kind for one collection, and gets only their
// totals back. It is all that MongoDB 7.0 offers.
func (t *transaction) runAlike(statements []store.Statement) (store.Result, error) {
	command := newBuilder(commandSize(statements))
	target := &statements[0]
	switch target.Kind {
	case store.Insert:
		command.text("insert", target.Collection).array("documents")
	case store.Update, store.Replace:
		command.text("update", target.Collection).array("updates")
	case store.Delete:
		command.text("delete", target.Collection).array("deletes")
	}
	for i := range statements {
		s, index := &statements[i], strconv.Itoa(i)
		switch s.Kind {
		case store.Insert:
			command.raw(index, s.Document)
		case store.Update, store.Replace:
			command.document(index).raw("q", s.Filter).modification("u", s).flag("multi", s.Many).flag("upsert", s.Upsert).fields(s.Options).end()
		case store.Delete:
			limit := int64(1)
			if s.Many {
				limit = 0
			}
			command.document(index).raw("q", s.Filter).number("limit", limit).fields(s.Options).end()
		}
	}
	reply, err := t.send(t.store.client.Database(target.Database), command.end().fields(target.Settings))
	if err != nil {
		return store.Result{}, blameStatement(err, len(statements))
	}
	return store.Result{Count: integer(reply, "n"), Modified: integer(reply, "nModified"), UpsertedID: reply.Lookup("upserted", "0", "_id")}, nil
}

func (t *transaction) findAndModify(s *store.Statement) (store.Result, error) {
	command := newBuilder(256+s.Size()).text("findAndModify", s.Collection).fields(s.Settings)
	reply, err := t.send(t.store.client.Database(s.Database), command)
	if err != nil {
		return store.Result{}, blameStatement(err, 1)
	}
	return store.Result{Reply: reply}, nil
}

// blameStatement makes a command's error a statementError, if it is known to be one statement's.
func blameStatement(err error, statements int) error {
	if failed, ok := errors.AsType[mongo.WriteException](err); ok && len(failed.WriteErrors) > 0 {
		refusal := failed.WriteErrors[0]
		return &statementError{Index: refusal.Index, Code: refusal.Code, Message: refusal.Message, Info: refusal.Details, Labels: failed.Labels, Report: refusal.Raw}
	}
	if statements == 1 && classify(err) == store.Rejected {
		return &statementError{Code: code(err), Message: err.Error(), Report: failedReply(err), OfCommand: true}
	}
	return err
}

func (t *transaction) send(database *mongo.Database, command *builder) (bson.Raw, error) {
	if t.comment != "" {
		command.text("comment", t.comment)
	}
	return database.RunCommand(t.ctx, command.done()).Raw()
}

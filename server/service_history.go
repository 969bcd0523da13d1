package server

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/wire"
)

// maxPageActions keeps a page of the longest tenures and actions inside what gRPC clients accept.
const maxPageActions = 250

func (s *service) History(ctx context.Context, request *leasedv1.HistoryRequest) (*leasedv1.HistoryResponse, error) {
	size, token, err := page(wire.HistoryPage, request)
	if err = cmp.Or(wire.CheckName(request.GetName()), err); err != nil {
		return nil, err
	}
	below, err := historyPosition(token)
	if err != nil {
		return nil, err
	}
	at, err := s.store.Now(ctx)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	release, err := s.budget.TakeRead(ctx, size*pageEntryBytes)
	if err != nil {
		return nil, err
	}
	defer release()
	belowGeneration := below.Generation
	if below.Number > 0 {
		belowGeneration++
	}
	tenures, err := s.store.History(ctx, at, request.GetName(), belowGeneration, size+1)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	actions, err := s.store.Actions(ctx, at, request.GetName(), below, min(size, maxPageActions)+1)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	return historyPage(request.GetName(), size, tenures, actions), nil
}

// historyPage takes from both lists, newest first, until the next record finds its own full.
func historyPage(name string, size int, tenures []lease.Tenure, actions []lease.Action) *leasedv1.HistoryResponse {
	response := &leasedv1.HistoryResponse{}
	var last lease.Position
	for len(tenures)+len(actions) > 0 {
		tenureNext := len(actions) == 0 || len(tenures) > 0 && actions[0].Generation < tenures[0].Generation
		switch {
		case tenureNext && len(response.Tenures) < size:
			response.Tenures = append(response.Tenures, pastMessage(name, &tenures[0]))
			last = lease.Position{Generation: tenures[0].Generation}
			tenures = tenures[1:]
		case !tenureNext && len(response.Actions) < min(size, maxPageActions):
			response.Actions = append(response.Actions, actionMessage(&actions[0]))
			last = actions[0].Position
			actions = actions[1:]
		default:
			response.NextPageToken = historyToken(last)
			return response
		}
	}
	return response
}

// historyToken opens with the generation to go on below, which is all that an older
// instance reads or writes. After an action, that generation's tenure is still to come.
func historyToken(last lease.Position) string {
	if last.Number == 0 {
		return wire.Seal(wire.HistoryPage, binary.BigEndian.AppendUint64(nil, uint64(last.Generation)))
	}
	content := binary.BigEndian.AppendUint64(nil, uint64(last.Generation+1))
	return wire.Seal(wire.HistoryPage, binary.BigEndian.AppendUint64(content, uint64(last.Number)))
}

// historyPosition is the last record that a token's page had.
func historyPosition(token []byte) (lease.Position, error) {
	const numberBytes = 8
	switch len(token) {
	case 0:
		return lease.Position{Generation: math.MaxInt64}, nil
	case numberBytes:
		return lease.Position{Generation: int64(binary.BigEndian.Uint64(token))}, nil
	case 2 * numberBytes:
		return lease.Position{Generation: int64(binary.BigEndian.Uint64(token)) - 1, Number: int64(binary.BigEndian.Uint64(token[numberBytes:]))}, nil
	default:
		return lease.Position{}, wire.HistoryPage.Invalid()
	}
}

func actionMessage(action *lease.Action) *leasedv1.Action {
	message := &leasedv1.Action{
		Kind: leasedv1.ActionKind(leasedv1.ActionKind_value["ACTION_KIND_"+strings.ToUpper(string(action.Kind))]),
		Time: timestamp(action.At), Actor: action.By, Reason: action.Reason, Generation: action.Generation, Holder: action.Holder, JobKey: action.JobKey,
	}
	if !action.Until.IsZero() {
		message.Until = timestamp(action.Until)
	}
	return message
}

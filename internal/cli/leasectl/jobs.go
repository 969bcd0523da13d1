package leasectl

import (
	"context"
	"fmt"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// recentTries is enough history to cover last night's tries and the nights before.
const recentTries = 10

// Jobs prints every page of scheduled jobs as one. With check, it fails if one is overdue.
func (s *Session) Jobs(ctx context.Context, prefix string, check bool) error {
	if err := wire.CheckLabel("--prefix", prefix); err != nil {
		return err
	}
	request := &leasedv1.ListJobsRequest{Prefix: prefix, PageSize: wire.MaxPageSize}
	all := &leasedv1.ListJobsResponse{}
	for {
		page, err := send(ctx, s, s.call(prefix), leasedv1.LeaseServiceClient.ListJobs, request)
		if err != nil {
			return err
		}
		all.States = append(all.States, page.GetStates()...)
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			break
		}
	}
	if err := s.print.Jobs(all); err != nil || !check {
		return err
	}
	if len(all.GetStates()) == 0 {
		s.print.Notef("there is no job to check")
	}
	return checkOverdue(all.GetStates()...)
}

// Job prints one job with its recent history. With check, it fails if the job is overdue.
func (s *Session) Job(ctx context.Context, name string, check bool) error {
	response, err := send(ctx, s, s.call(name), leasedv1.LeaseServiceClient.Get, &leasedv1.GetRequest{Name: name})
	if err != nil {
		return err
	}
	state := response.GetState()
	if state.GetJob() == nil {
		return fmt.Errorf("%s has no scheduled job: it was retired, or has not run with a schedule or a period since `leased upgrade`", name)
	}
	history, err := send(ctx, s, s.call(name), leasedv1.LeaseServiceClient.History, &leasedv1.HistoryRequest{Name: name, PageSize: recentTries})
	if err != nil {
		return err
	}
	if err := s.print.Job(state, history); err != nil || !check {
		return err
	}
	return checkOverdue(state)
}

func checkOverdue(states ...*leasedv1.LeaseState) error {
	var overdue []string
	for _, state := range states {
		if state.GetJob().GetOverdue() {
			overdue = append(overdue, state.GetName())
		}
	}
	switch len(overdue) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%s is overdue", overdue[0])
	default:
		return fmt.Errorf("%s and %d more are overdue", overdue[0], len(overdue)-1)
	}
}

// RetireJob ends a job's alarm.
func (s *Session) RetireJob(ctx context.Context, name, reason string) error {
	if err := wire.CheckReason(reason); err != nil {
		return err
	}
	response, err := send(ctx, s, s.call(name), leasedv1.AdminServiceClient.RetireJob, &leasedv1.RetireJobRequest{Name: name, Reason: reason})
	if err != nil {
		return err
	}
	return s.print.Retired(name, response)
}

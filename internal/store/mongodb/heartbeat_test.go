package mongodb

import (
	"testing"
	"time"
)

func TestRecordsOutlastAnInstanceWhoseClockIsBehind(t *testing.T) {
	var s Store
	mongoNow := time.Now().Add(time.Hour).Truncate(time.Second)
	s.heartbeats.latest.Store(uint64(timeOf(uint32(mongoNow.Unix()), 1)))
	if kept := s.expiry(receiptRetention).Sub(mongoNow); kept != receiptRetention {
		t.Fatalf("by MongoDB's clock a receipt is kept for %v", kept)
	}
}

package gateway

import (
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/wire"
)

func TestAURIThatCouldNotLogInIsRefused(t *testing.T) {
	uri := URI{Hosts: []string{"127.0.0.1:7422"}, Tenures: make(Tenures, wire.MaxJointLeases)}
	for i := range uri.Tenures {
		uri.Tenures[i].Name = strings.Repeat("n", wire.MaxLabelBytes)
	}
	key := make([]byte, 32)
	uri.Caller = access.Caller{Principal: strings.Repeat("p", wire.MaxLabelBytes)}
	if _, err := uri.Seal(key); err != nil {
		t.Errorf("the longest names gave %v", err)
	}
	uri.Caller = access.Caller{Principal: strings.Repeat("p", 2000)}
	if _, err := uri.Seal(key); wire.ReasonOf(err) != wire.FieldInvalid || !strings.Contains(err.Error(), "shorter names") {
		t.Errorf("with a long identity too they gave %v", err)
	}
}

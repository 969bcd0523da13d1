package server

import (
	"testing"

	"github.com/leasedhq/leased/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

package doctor

import (
	"context"
	"fmt"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/store/mongodb"
)

func (e *examination) format(ctx context.Context) Finding {
	stored, err := mongodb.Describe(ctx, e.database)
	switch {
	case err != nil:
		return warning("unknown: "+brief(err), "check the user's privileges, and run doctor again")
	case stored.Format == 0:
		return ok("the database is new, and will have format 2")
	case stored.Format == store.Format1:
		return warning("1, which older instances can share and which has no gateway", "once every instance has been replaced, run `leased upgrade`")
	case stored.Format > store.Format2:
		return failure(fmt.Sprintf("%d, which this leased cannot read", stored.Format), "use a newer leased")
	case stored.Switching:
		return warning("the switch to format 2 is not finished", "run `leased upgrade` again")
	}
	return ok("2")
}

package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func TestABundleIsScannedOnlyByItsMarkAndItsEndDeletesIt(t *testing.T) {
	onBoth(t, func(r *rig) {
		const bundle = lease.BundleMark + "id"
		opened := r.apply(bundle, lease.OpenBundle{TTL: time.Minute})
		r.apply(" a", acquire("holder"), lease.Join{Renew: renew, Bundle: bundle, TTL: time.Minute})
		renewed := r.apply(bundle, lease.RenewBundle{TTL: time.Minute})
		bundles := store.Scan{Selection: store.Selection{Prefix: lease.BundleMark}, ActiveOnly: true}
		from := r.now()
		got := fmt.Sprintf("%q %q %q", r.names(from, store.Scan{}), r.names(from, store.Scan{ActiveOnly: true}), r.names(from, bundles))
		if want := `[" a"] [" a"] ["\x01id"]`; got != want || r.read(" a").Bundle != bundle {
			r.Errorf("got %s, want %s, and the tenure is in %q", got, want, r.read(" a").Bundle)
		}

		r.wantFailure(r.save(changeOf(opened, lease.Lapse{Countdown: opened.Countdown()})), store.Stale)
		end := lease.Lapse{Countdown: renewed.Countdown()}
		r.must(r.save(changeOf(renewed, end), changeOf(r.read(" a"), release)))
		r.wantFailure(r.save(changeOf(renewed, end)), store.Stale)
		r.wantFailure(r.save(changeOf(renewed, lease.RenewBundle{TTL: time.Minute})), store.Stale)
		if left := r.names(r.now(), bundles); len(left) > 0 || r.read(bundle).Stamp != 0 {
			r.Errorf("%q are left", left)
		}
		r.must(r.Follow(r.Context(), from, func(notice *store.Notice) bool {
			if notice.State.Name == bundle && notice.Kind != store.Purged {
				r.Errorf("the end came as %+v", notice)
			}
			return notice.State.Name != bundle
		}))
	})
}

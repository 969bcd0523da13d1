package deployment

import "testing"

func TestAURICannotShrinkThePool(t *testing.T) {
	for asked, want := range map[string]uint64{"10": 100, "500": 500, "0": 0} {
		settings, err := Options("mongodb://127.0.0.1/?maxPoolSize="+asked, "test")
		if err != nil {
			t.Fatal(err)
		}
		if got := *settings.MaxPoolSize; got != want {
			t.Errorf("maxPoolSize=%s gives %d, want %d", asked, got, want)
		}
	}
}

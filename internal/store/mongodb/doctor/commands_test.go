package doctor

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/dev/localmongo"
)

func TestEachCommandThatTheServiceNeedsIsTried(t *testing.T) {
	t.Parallel()
	const codeAtlasError = 8000
	set := startSet(t, localmongo.Options{Args: []string{"--setParameter=enableTestCommands=1"}})
	client := connect(t, set.URI())
	checks := map[string]string{
		"listCollections": "commands", "find": "commands", "distinct": "commands",
		"create": "commands", "createIndexes": "commands", "findAndModify": "commands",
		"insert": "commands", "update": "commands", "delete": "commands",
		"abortTransaction": "commands", "commitTransaction": "round trip",
		"aggregate": "change streams", "getMore": "change streams", "killCursors": "change streams",
	}
	var build struct{ Version string }
	if err := client.Database("admin").RunCommand(t.Context(), bson.M{"buildInfo": 1}).Decode(&build); err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(build.Version, "7.") {
		checks["bulkWrite"] = "commands"
	}
	for command, check := range checks {
		t.Run(command, func(t *testing.T) {
			administer(t, client, "configureFailPoint", "failCommand", bson.M{
				"mode": "alwaysOn",
				"data": bson.M{"failCommands": bson.A{command}, "errorCode": codeAtlasError, "appName": "leased-doctor"},
			})
			phrase := ""
			if check == "commands" {
				phrase = command
			}
			expect(t, examine(t, set.URI(), command), check, Failure, phrase)
		})
	}
}

//go:build faults

package faults

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// setWorkerVariable turns this test binary into a worker that can be frozen.
	setWorkerVariable = "LEASED_FAULTS_SET_WORKER"
	setTTL            = 2 * time.Second
)

type numberSet struct {
	Numbers []int `bson:"numbers"`
}

// tally is what the workers were told about their numbers, against what is stored.
type tally struct{ acknowledged, refused, lost, smuggled int }

func TestAFrozenHolderLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	result := freezeHolders(t, true, func(so tally) bool { return so.refused >= sized(2, 10) && so.acknowledged > 0 })
	if result.lost > 0 || result.smuggled > 0 {
		t.Errorf("%+v", result)
	}
}

// The control: the same workers and freezes do damage when nothing fences the write.
func TestAFrozenHolderLosesWritesWithoutAFence(t *testing.T) {
	t.Parallel()
	freezeHolders(t, false, func(so tally) bool { return so.lost > 0 })
}

// freezeHolders freezes one holder after another, between its read and its write
// and until a successor has written, until the tally is enough.
func freezeHolders(t *testing.T, fenced bool, enough func(tally) bool) tally {
	c := startCluster(oneMember(t))
	sets := c.data.Collection("sets")
	_, err := sets.InsertOne(t.Context(), bson.M{"numbers": bson.A{}})
	must(t, err)
	workers := make([]*testbed.Process, 5)
	for i := range workers {
		command := exec.Command(os.Args[0])
		command.Env = append(os.Environ(), fmt.Sprint(setWorkerVariable, "=", i, " ", fenced, " ", c.instances[i%3].front.Address(), " ", c.uri))
		workers[i] = testbed.StartProcess(t, command)
	}
	said := func(word string, of ...*testbed.Process) (numbers []int) {
		for _, worker := range of {
			for line := range strings.Lines(worker.Output()) {
				var number int
				if _, err := fmt.Sscanf(line, word+" %d\n", &number); err == nil {
					numbers = append(numbers, number)
				}
			}
		}
		return numbers
	}

	for round := 1; round <= sized(15, 50); round++ {
		var holder *testbed.Process
		c.await("a worker that has read the set", func() bool {
			for _, worker := range workers {
				if strings.HasSuffix(worker.Output(), "read\n") {
					holder = worker
				}
			}
			return holder != nil
		})
		holder.Freeze()
		before, finished := len(said("acknowledged", workers...)), len(said("finished", holder))
		c.await("a successor's write", func() bool { return len(said("acknowledged", workers...)) > before })
		holder.Thaw()
		c.await("the frozen worker to finish", func() bool { return len(said("finished", holder)) > finished })

		acknowledged, refused := said("acknowledged", workers...), said("refused", workers...)
		var stored numberSet
		must(t, sets.FindOne(t.Context(), bson.M{}).Decode(&stored))
		isStored := func(number int) bool { return slices.Contains(stored.Numbers, number) }
		result := tally{acknowledged: len(acknowledged), refused: len(refused), lost: len(slices.DeleteFunc(acknowledged, isStored))}
		result.smuggled = result.refused - len(slices.DeleteFunc(refused, isStored))
		if enough(result) {
			t.Logf("after %d freezes: %+v", round, result)
			return result
		}
	}
	t.Fatal("the freezes never had the effect that this test is about")
	return tally{}
}

// runSetWorker adds numbers to a set by reading it and writing it back, until it is killed.
func runSetWorker(arguments string) {
	var id int
	var fenced bool
	var address, uri string
	if _, err := fmt.Sscan(arguments, &id, &fenced, &address, &uri); err != nil {
		log.Fatal(err)
	}
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		log.Fatal(err)
	}
	leases, sets := leasedv1.NewLeaseServiceClient(connection), client.Database(dataDatabase).Collection("sets")
	for number := id * 1_000_000; ; number++ {
		switch err := addNumber(context.Background(), leases, sets, fenced, number); {
		case err == nil:
			fmt.Println("acknowledged", number)
		case wire.ReasonOf(err) == wire.StaleGeneration:
			fmt.Println("refused", number)
		default:
			fmt.Println("unknown", number, err)
		}
		fmt.Println("finished", number)
	}
}

func addNumber(ctx context.Context, leases leasedv1.LeaseServiceClient, sets *mongo.Collection, fenced bool, number int) error {
	granted, err := leases.Acquire(ctx, &leasedv1.AcquireRequest{Name: "set", Ttl: durationpb.New(setTTL), Wait: durationpb.New(recovery)})
	if err != nil {
		return err
	}
	generation := granted.GetLease().GetGeneration()
	defer func() { _, _ = leases.Release(ctx, &leasedv1.ReleaseRequest{Name: "set", Generation: generation}) }()

	var set numberSet
	if err := sets.FindOne(ctx, bson.M{}).Decode(&set); err != nil {
		return err
	}
	fmt.Println("read")
	time.Sleep(rand.N(setTTL))
	set.Numbers = append(set.Numbers, number)
	if !fenced {
		_, err := sets.ReplaceOne(ctx, bson.M{}, set)
		return err
	}
	encoded, err := bson.Marshal(set)
	if err != nil {
		return err
	}
	_, err = leases.FencedWrite(ctx, &leasedv1.FencedWriteRequest{Name: "set", Generation: generation, Operations: []*leasedv1.Operation{{
		Database: dataDatabase, Collection: sets.Name(), Kind: &leasedv1.Operation_Replace{Replace: &leasedv1.Replace{
			Filter: document("{}"), Replacement: &leasedv1.Document{Encoding: &leasedv1.Document_Bson{Bson: encoded}},
		}},
	}}})
	return err
}

// A worker on the streaming call, with credit. It knows nothing of partitions or their owners: when its broker drains or
// dies, it opens the stream again at whichever address answers.
//
// Usage: worker HOST:PORT[,HOST:PORT...] SUBSCRIPTION
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	weirv1 "weir.example/worker/generated/weir/v1"
)

const (
	concurrency = 4
	pause       = 200 * time.Millisecond
)

// handle is the work itself. It must end within the lease, or else renew it with SETTLE_ACTION_RENEW.
func handle(payload []byte) (int, error) {
	var job struct{ Number int }
	if err := json.Unmarshal(payload, &job); err != nil {
		return 0, err
	}
	return job.Number * job.Number, nil
}

func retriable(err error) bool {
	return status.Code(err) == codes.Unavailable || status.Code(err) == codes.DeadlineExceeded
}

type worker struct {
	queue        weirv1.QueueServiceClient
	subscription string
}

// finish runs a job and settles it. Any broker takes the settlement, also after the job's stream has ended.
func (w worker) finish(job *weirv1.Delivery) {
	settlement := &weirv1.Settlement{Lease: job.Lease, Action: weirv1.SettleAction_SETTLE_ACTION_ACK}
	result, err := handle(job.Value)
	outcome := fmt.Sprint("acked ", job.Id, " ", result)
	if err != nil {
		settlement.Action, settlement.Error = weirv1.SettleAction_SETTLE_ACTION_NACK, err.Error()
		outcome = "nacked " + job.Id
	}
	request := &weirv1.SettleRequest{Subscription: w.subscription, Settlements: []*weirv1.Settlement{settlement}}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(pause) {
		answer, err := w.queue.Settle(ctx, request)
		switch {
		case err == nil && len(answer.Failed) == 0:
			fmt.Println(outcome)
			return
		case err == nil && !answer.Failed[0].Failure.Retriable:
			fmt.Printf("lost %s: %s\n", job.Id, answer.Failed[0].Failure.Message)
			return
		case err != nil && !retriable(err):
			log.Fatal(err)
		}
	}
	fmt.Printf("lost %s: no broker answered\n", job.Id)
}

// receive works on one stream until it ends, and waits for the jobs that it brought.
func (w worker) receive(ctx context.Context) error {
	stream, err := w.queue.ReceiveStream(ctx)
	if err != nil {
		return err
	}
	var sending sync.Mutex
	send := func(request *weirv1.ReceiveStreamRequest) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.Send(request) // If the stream has ended, Recv says why.
	}
	start := &weirv1.ReceiveStreamRequest_Start{Subscription: w.subscription}
	send(&weirv1.ReceiveStreamRequest{Start: start, Credit: concurrency})

	var running sync.WaitGroup
	defer running.Wait()
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, job := range response.Deliveries {
			running.Go(func() {
				w.finish(job)
				send(&weirv1.ReceiveStreamRequest{Credit: 1})
			})
		}
	}
}

// dial takes several addresses. Behind a load balancer, grpc.NewClient with its one address is enough.
func dial(servers string) (*grpc.ClientConn, error) {
	var state resolver.State
	for _, address := range strings.Split(servers, ",") {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
	}
	brokers := manual.NewBuilderWithScheme("brokers")
	brokers.InitialState(state)
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	return grpc.NewClient("brokers:///weir", grpc.WithResolvers(brokers), plain)
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: worker HOST:PORT[,HOST:PORT...] SUBSCRIPTION")
	}
	connection, err := dial(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	w := worker{weirv1.NewQueueServiceClient(connection), os.Args[2]}
	for {
		err := w.receive(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != io.EOF && !retriable(err) {
			log.Fatal(err)
		}
		log.Print("trying again: ", err)
		time.Sleep(pause)
	}
}

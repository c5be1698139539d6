package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

// runMember is one member of a KIP-848 group, until standard input closes. It prints what GroupMember.java does.
func runMember(ctx context.Context, broker, name string) report {
	tell := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(ctx context.Context, client *kgo.Client, changed map[string][]int32) {
			if event == "revoked" {
				check(client.CommitUncommittedOffsets(context.WithoutCancel(ctx)))
			}
			for _, partition := range changed[name] {
				fmt.Println(event, partition)
			}
		}
	}
	member := must(kgo.NewClient(
		kgo.SeedBrokers(broker), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.ServerSideBalancer(),
		kgo.OnPartitionsAssigned(tell("assigned")), kgo.OnPartitionsRevoked(tell("revoked")), kgo.OnPartitionsLost(tell("lost")),
	))
	defer member.Close()
	polling, stop := context.WithCancel(ctx)
	go func() {
		must(io.ReadAll(os.Stdin))
		stop()
	}()
	for polling.Err() == nil {
		member.PollFetches(polling).EachRecord(func(record *kgo.Record) { fmt.Println("got", string(record.Value)) })
	}
	return report{}
}

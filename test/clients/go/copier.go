package main

import (
	"context"
	"fmt"
	"math/rand"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// runCopier copies one topic to another in transactions, a quarter of which it aborts. It prints each verdict, and runs
// until the first failure. The name is "FROM,TO"; TO also names the group and the producer.
func runCopier(_ context.Context, brokers, name string) report {
	ctx := context.Background()
	from, to, _ := strings.Cut(name, ",")
	session := must(kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(brokers, ",")...),
		kgo.TransactionalID(to),
		kgo.ConsumerGroup(to),
		kgo.InstanceID("only"),
		kgo.ConsumeTopics(from),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.RequireStableFetchOffsets(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	))
	// This aborts the predecessor's transaction, whose offsets would hold up the consumer until its time-out.
	_, _, err := session.Client().ProducerID(ctx)
	check(err)
	for {
		var copies []*kgo.Record
		for _, record := range session.PollFetches(ctx).Records() {
			copies = append(copies, &kgo.Record{Topic: to, Partition: record.Partition, Key: record.Key, Value: record.Value})
		}
		if len(copies) == 0 {
			continue
		}
		check(session.Begin())
		written := session.ProduceSync(ctx, copies...).FirstErr() == nil
		if must(session.End(ctx, kgo.TransactionEndTry(written && rand.Intn(4) > 0))) {
			fmt.Println("commit")
		} else {
			fmt.Println("abort")
		}
	}
}

package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	batchBytes = 256 << 10
	// The default waits of 250 ms and 5 s would be measured in place of the broker.
	retryDelay = 10 * time.Millisecond
)

// Producers are idempotent with acks=all, which are the client's defaults.
func connect(j job, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(j.Brokers...),
		kgo.DefaultProduceTopic(j.Topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.ProducerLinger(0),
		kgo.RetryBackoffFn(func(int) time.Duration { return retryDelay }),
		kgo.RequestRetries(3000),
		kgo.MetadataMinAge(retryDelay),
		kgo.UnknownTopicRetries(3000),
		kgo.DisableClientMetrics(),
	}, options...)...)
	check("making a client", err)
	return client
}

func toChosenPartitions() kgo.Opt {
	return kgo.RecordPartitioner(kgo.ManualPartitioner())
}

func createTopic(ctx context.Context, j job) result {
	configs := map[string]*string{}
	for name, value := range j.Configs {
		configs[name] = &value
	}
	admin := kadm.NewClient(connect(j))
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(retryDelay) {
		_, err := admin.CreateTopic(ctx, int32(j.Partitions), j.Replicas, configs, j.Topic)
		// Brokers that have just started may not all be registered yet.
		if !errors.Is(err, kerr.InvalidReplicationFactor) || time.Now().After(deadline) {
			check("creating the topic", err)
			return result{}
		}
	}
}

func deleteTopic(ctx context.Context, j job) result {
	_, err := kadm.NewClient(connect(j)).DeleteTopic(ctx, j.Topic)
	check("deleting the topic", err)
	return result{}
}

func firstAck(ctx context.Context, j job) result {
	createTopic(ctx, j)
	check("producing", connect(j).ProduceSync(ctx, kgo.SliceRecord(newNoise(int64(j.RecordBytes)))).FirstErr())
	return result{}
}

// Writes one record to each partition, so that connecting and opening partitions come before the timed part.
func prime(ctx context.Context, j job, client *kgo.Client, source *values) {
	records := make([]*kgo.Record, j.Partitions)
	for partition := range records {
		records[partition] = &kgo.Record{Partition: int32(partition), Value: source.next()}
	}
	check("priming", client.ProduceSync(ctx, records...).FirstErr())
	passBarrier(ctx, j, client)
}

func passBarrier(ctx context.Context, j job, client *kgo.Client) {
	if j.BarrierTopic != "" {
		check("waiting for the bucket", client.ProduceSync(ctx, &kgo.Record{Topic: j.BarrierTopic}).FirstErr())
	}
}

func mustSucceed(_ *kgo.Record, err error) {
	check("producing", err)
}

// Passes each record of one poll to visit.
func poll(ctx context.Context, client *kgo.Client, visit func(*kgo.Record)) {
	fetches := client.PollFetches(ctx)
	check("consuming", fetches.Err())
	fetches.EachRecord(visit)
}

package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func runFranz(ctx context.Context, broker, name string) report {
	client := must(kgo.NewClient(kgo.SeedBrokers(broker), kgo.RecordPartitioner(kgo.ManualPartitioner())))
	defer client.Close()
	admin := kadm.NewClient(client)
	must(admin.CreateTopic(ctx, partitions, -1, map[string]*string{"retention.ms": kadm.StringPtr("86400000")}, name))

	records := make([]*kgo.Record, recordCount)
	for i := range records {
		records[i] = &kgo.Record{Topic: name, Partition: int32(i % partitions), Key: key(i), Value: value(i), Timestamp: timeOf(i)}
	}
	check(client.ProduceSync(ctx, records...).FirstErr())

	member := must(kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name)))
	consumed := poll(ctx, member, recordCount)
	check(member.CommitUncommittedOffsets(ctx))
	members := len(must(admin.DescribeGroups(ctx, name))[name].Members)
	member.Close()

	offsets := must(admin.FetchOffsets(ctx, name))
	committed := make([]int64, partitions)
	for partition := range committed {
		committed[partition] = offsets[name][int32(partition)].At
	}

	from := kgo.NewOffset().AfterMilli(timeOf(14).UnixMilli())
	seeker := must(kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{name: {0: from}})))
	defer seeker.Close()

	seen := report{"consumed": consumed, "members": members, "committed": committed, "afterSeek": poll(ctx, seeker, 1)[0]}
	administer(ctx, admin, name, seen)
	return seen
}

func poll(ctx context.Context, client *kgo.Client, count int) (lines []string) {
	for len(lines) < count {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for _, record := range fetches.Records() {
			lines = append(lines, describe(record.Partition, record.Offset, record.Key, record.Value))
		}
	}
	return lines
}

func administer(ctx context.Context, admin *kadm.Client, name string, seen report) {
	var before kadm.Offsets
	before.AddOffset(name, 0, 4, -1)
	seen["startOffset"] = must(admin.DeleteRecords(ctx, before))[name][0].LowWatermark

	change := kadm.AlterConfig{Op: kadm.SetConfig, Name: "retention.ms", Value: kadm.StringPtr("172800000")}
	check(must(admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{change}, name))[0].Err)
	check(must(admin.UpdatePartitions(ctx, 4, name)).Error())

	// Apache Kafka's brokers learn of a change a moment after its controller has answered.
	for len(must(admin.ListTopics(ctx, name))[name].Partitions) != 4 {
		time.Sleep(100 * time.Millisecond)
	}
	seen["partitions"] = len(must(admin.ListTopics(ctx, name))[name].Partitions)
	for _, config := range must(admin.DescribeTopicConfigs(ctx, name))[0].Configs {
		if config.Key == "retention.ms" {
			seen["retentionMs"] = config.MaybeValue()
		}
	}

	must(admin.DeleteGroup(ctx, name))
	must(admin.DeleteTopic(ctx, name))
}

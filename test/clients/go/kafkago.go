package main

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"
)

// kafka-go's Reader sends fixed, old versions of the group requests, whatever the broker advertises.
func runKafkaGo(ctx context.Context, broker, name string) report {
	conn := must(kafka.DialContext(ctx, "tcp", broker))
	defer conn.Close()
	check(conn.CreateTopics(kafka.TopicConfig{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}))
	// The default Writer asks for no acknowledgement, so it could not tell that a new partition has no leader yet.
	for partition := range partitions {
		leader := must(kafka.DialLeader(ctx, "tcp", broker, name, partition))
		for _, err := leader.ReadLastOffset(); err != nil; _, err = leader.ReadLastOffset() {
			check(ctx.Err())
			time.Sleep(50 * time.Millisecond)
		}
		check(leader.Close())
	}

	messages := make([]kafka.Message, recordCount)
	for i := range messages {
		messages[i] = kafka.Message{Key: key(i), Value: value(i)}
	}
	writer := &kafka.Writer{Addr: kafka.TCP(broker), Topic: name}
	check(writer.WriteMessages(ctx, messages...))
	check(writer.Close())

	// Close waits for the fetch in flight, by default for up to ten seconds.
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{broker}, GroupID: name, Topic: name, MaxWait: time.Second})
	var consumed []string
	for range recordCount {
		message := must(reader.ReadMessage(ctx))
		consumed = append(consumed, describe(int32(message.Partition), message.Offset, message.Key, message.Value))
	}
	check(reader.Close())

	client := &kafka.Client{Addr: kafka.TCP(broker)}
	offsets := must(client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: name, Topics: map[string][]int{name: {0, 1, 2}}}))
	committed := make([]int64, partitions)
	for _, partition := range offsets.Topics[name] {
		committed[partition.Partition] = partition.CommittedOffset
	}
	return report{"consumed": consumed, "committed": committed}
}

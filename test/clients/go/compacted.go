package main

import (
	"context"
	"strings"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Each client reads partition 0 of a compacted topic, from its start to the record whose value is "last".
func runCompacted(ctx context.Context, broker, name string) report {
	franz := must(kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumeTopics(name)))
	defer franz.Close()

	saramaConsumer := must(sarama.NewConsumer([]string{broker}, sarama.NewConfig()))
	messages := must(saramaConsumer.ConsumePartition(name, 0, sarama.OffsetOldest)).Messages()

	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{broker}, Topic: name})

	return report{
		"franz-go": untilLast(func() string {
			record := franz.PollRecords(ctx, 1).Records()[0]
			return describe(0, record.Offset, record.Key, record.Value)
		}),
		"sarama": untilLast(func() string {
			message := <-messages
			return describe(0, message.Offset, message.Key, message.Value)
		}),
		"kafka-go": untilLast(func() string {
			message := must(reader.ReadMessage(ctx))
			return describe(0, message.Offset, message.Key, message.Value)
		}),
	}
}

func untilLast(next func() string) []string {
	lines := []string{next()}
	for !strings.HasSuffix(lines[len(lines)-1], " last") {
		lines = append(lines, next())
	}
	return lines
}

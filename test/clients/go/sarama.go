package main

import (
	"context"
	"sync"

	"github.com/IBM/sarama"
)

// sarama chooses request versions from its configured Kafka release, which by default is an old one.
func runSarama(ctx context.Context, broker, name string) report {
	brokers := []string{broker}
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Consumer.Offsets.Initial = sarama.OffsetOldest

	admin := must(sarama.NewClusterAdmin(brokers, config))
	defer admin.Close()
	check(admin.CreateTopic(name, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 1}, false))

	producer := must(sarama.NewSyncProducer(brokers, config))
	defer producer.Close()
	for i := range recordCount {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{
			Topic:     name,
			Partition: int32(i % partitions),
			Key:       sarama.ByteEncoder(key(i)),
			Value:     sarama.ByteEncoder(value(i)),
		})
		check(err)
	}

	group := must(sarama.NewConsumerGroup(brokers, name, config))
	session, finish := context.WithCancel(ctx)
	defer finish()
	handler := &collector{finish: finish}
	for session.Err() == nil {
		check(group.Consume(session, []string{name}, handler))
	}
	check(group.Close())

	offsets := must(admin.ListConsumerGroupOffsets(name, nil))
	committed := make([]int64, partitions)
	for partition := range committed {
		committed[partition] = offsets.GetBlock(name, int32(partition)).Offset
	}
	return report{"consumed": handler.lines, "committed": committed}
}

// collector ends the session once it has every record.
type collector struct {
	mutex  sync.Mutex
	lines  []string
	finish func()
}

func (*collector) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*collector) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *collector) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		c.mutex.Lock()
		c.lines = append(c.lines, describe(message.Partition, message.Offset, message.Key, message.Value))
		if len(c.lines) == recordCount {
			c.finish()
		}
		c.mutex.Unlock()
	}
	return nil
}

package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// How far the producer may run ahead of the slowest group. Without a bound the groups would be replaying, not tailing.
const tailWindowBytes = 32 << 20

// Groups of one member each read a topic while it is written. The result counts what all of them read.
func tail(ctx context.Context, j job) result {
	producer := newBulkProducer(ctx, j)
	primed, timed := int64(j.Partitions), producer.totalRecords()
	tallies := make([]tally, j.Groups)
	progress := make([]atomic.Int64, j.Groups)
	var consuming sync.WaitGroup
	for i := range j.Groups {
		consumer := connect(j, kgo.ConsumeTopics(j.Topic), kgo.ConsumerGroup(fmt.Sprintf("%s-%d", j.Topic, i)))
		defer consumer.Close()
		consuming.Go(func() {
			var seen tally
			for seen.Records < primed+timed {
				poll(ctx, consumer, func(record *kgo.Record) { seen.add(record.Value) })
				progress[i].Store(seen.Records)
			}
			tallies[i] = seen
		})
	}
	untilAllHaveRead := func(records int64) {
		for i := range progress {
			for progress[i].Load() < records {
				time.Sleep(time.Millisecond)
			}
		}
	}

	untilAllHaveRead(primed)
	watch := startTiming()
	producer.run(ctx, func(sent int64) { untilAllHaveRead(primed + sent - tailWindowBytes/int64(j.RecordBytes)) })
	consuming.Wait()
	records := timed * int64(j.Groups)
	r := producer.describe(watch.stop(records, records*int64(j.RecordBytes)))
	for i, seen := range tallies {
		if seen != r.Contents {
			fail("group %d read %+v, but %+v was written", i, seen, r.Contents)
		}
	}
	return r
}

// Reads every partition from its start to the end that the broker reports.
func read(ctx context.Context, j job) result {
	client := connect(j)
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, j.Topic)
	check("listing offsets", err)
	check("listing offsets", ends.Error())
	lastOffsets, unfinished := make([]int64, len(ends[j.Topic])), 0
	for partition, end := range ends[j.Topic] {
		lastOffsets[partition] = end.Offset - 1
		if end.Offset > 0 {
			unfinished++
		}
	}

	watch := startTiming()
	consumer := connect(j, kgo.ConsumeTopics(j.Topic))
	var seen tally
	for unfinished > 0 {
		poll(ctx, consumer, func(record *kgo.Record) {
			seen.add(record.Value)
			if record.Offset == lastOffsets[record.Partition] {
				unfinished--
			}
		})
	}
	r := watch.stop(seen.Records, seen.Bytes)
	r.Contents = seen
	return r
}

package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Writes records to every partition at its own rate, each after the last was acknowledged, and reports the longest
// wait for an acknowledgement. PartitionRates gives each partition its records a second.
func probe(ctx context.Context, j job) result {
	client := connect(j, toChosenPartitions())
	prime(ctx, j, client, newValues(j.RecordBytes))
	noise := newNoise(int64(j.RecordBytes))
	longest := make([]time.Duration, len(j.PartitionRates))

	watch := startTiming()
	var running sync.WaitGroup
	for partition, rate := range j.PartitionRates {
		running.Go(func() {
			for ticks := time.Tick(seconds(1 / rate)); time.Since(watch.startedAt) < seconds(j.Seconds); <-ticks {
				sentAt := time.Now()
				record := &kgo.Record{Partition: int32(partition), Value: noise}
				check("producing", client.ProduceSync(ctx, record).FirstErr())
				longest[partition] = max(longest[partition], time.Since(sentAt))
			}
		})
	}
	running.Wait()
	r := watch.stop(0, 0)
	r.LongestWaitSeconds = slices.Max(longest).Seconds()
	return r
}

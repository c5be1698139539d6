package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const probeInterval = 20 * time.Millisecond

// Writes a record to every partition at each interval, each after the last was acknowledged, and reports the longest
// wait for an acknowledgement. PartitionRecordBytes gives the partitions their sizes of record.
func probe(ctx context.Context, j job) result {
	client := connect(j, toChosenPartitions())
	prime(ctx, j, client, newValues(j.RecordBytes))
	noise := newNoise(int64(slices.Max(j.PartitionRecordBytes)))
	longest := make([]time.Duration, len(j.PartitionRecordBytes))

	watch := startTiming()
	var running sync.WaitGroup
	for partition, size := range j.PartitionRecordBytes {
		running.Go(func() {
			for ticks := time.Tick(probeInterval); time.Since(watch.startedAt) < seconds(j.Seconds); <-ticks {
				sentAt := time.Now()
				record := &kgo.Record{Partition: int32(partition), Value: noise[:size]}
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

package main

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	tick = time.Millisecond
	// The first part of a steady load makes the connections, and is not measured.
	leadInTicks = 500
)

// Sends on a fixed schedule while a consumer reads. Each record carries the time at which it was due, and latencies
// count from then: a broker that holds the producer up is charged for the records that could not be sent.
func steady(ctx context.Context, j job) result {
	source := newValues(j.RecordBytes)
	prime(ctx, j, connect(j, toChosenPartitions()), source)
	producer, consumer := connect(j), connect(j, kgo.ConsumeTopics(j.Topic))
	for seen := 0; seen < j.Partitions; {
		poll(ctx, consumer, func(*kgo.Record) { seen++ })
	}

	ticks := leadInTicks + int(seconds(j.Seconds)/tick)
	sentBy := func(ticks int) int {
		return int(float64(ticks) * tick.Seconds() * j.BytesPerSecond / float64(j.RecordBytes))
	}
	origin := time.Now()
	acks, deliveries := newLatencies(origin, sentBy(ticks)), newLatencies(origin, sentBy(ticks))
	var consuming sync.WaitGroup
	consuming.Go(func() {
		for seen := 0; seen < sentBy(ticks); {
			poll(ctx, consumer, func(record *kgo.Record) {
				seen++
				deliveries.note(record)
			})
		}
	})
	// The client calls promises one at a time.
	acknowledged := func(record *kgo.Record, err error) {
		check("producing", err)
		acks.note(record)
	}

	var watch stopwatch
	for index := range ticks {
		due := time.Duration(index) * tick
		time.Sleep(time.Until(origin.Add(due)))
		if index == leadInTicks {
			watch = startTiming()
		}
		for range sentBy(index+1) - sentBy(index) {
			value := slices.Clone(source.next())
			binary.LittleEndian.PutUint64(value, uint64(due))
			producer.Produce(ctx, kgo.SliceRecord(value), acknowledged)
		}
	}
	check("flushing", producer.Flush(ctx))
	consuming.Wait()

	records := int64(sentBy(ticks) - sentBy(leadInTicks))
	r := watch.stop(records, records*int64(j.RecordBytes))
	r.Contents = source.tally
	r.AckP50Ms, r.AckP99Ms, r.EndToEndP99Ms = acks.quantileMs(0.5), acks.quantileMs(0.99), deliveries.quantileMs(0.99)
	return r
}

type latencies struct {
	origin  time.Time
	samples []time.Duration
}

func newLatencies(origin time.Time, capacity int) *latencies {
	return &latencies{origin, make([]time.Duration, 0, capacity)}
}

func (l *latencies) note(record *kgo.Record) {
	if due := time.Duration(binary.LittleEndian.Uint64(record.Value)); due >= leadInTicks*tick {
		l.samples = append(l.samples, time.Since(l.origin)-due)
	}
}

func (l *latencies) quantileMs(share float64) float64 {
	slices.Sort(l.samples)
	rank := int(math.Ceil(share * float64(len(l.samples))))
	return l.samples[rank-1].Seconds() * 1000
}

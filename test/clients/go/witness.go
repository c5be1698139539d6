package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	witnessPartitions = 6
	witnessPatience   = 2 * time.Minute
)

// What an application was told. A record is "partition offset key".
type testimony struct {
	sync.Mutex
	acked, failedSends, failedPolls []string
	consumed                        map[string]bool
}

func (t *testimony) note(change func()) {
	t.Lock()
	defer t.Unlock()
	change()
}

func (t *testimony) hasConsumedAll() bool {
	t.Lock()
	defer t.Unlock()
	for _, place := range t.acked {
		if !t.consumed[place] {
			return false
		}
	}
	return len(t.acked) > 0
}

func placeOf(record *kgo.Record) string {
	return fmt.Sprintf("%d %d %s", record.Partition, record.Offset, record.Key)
}

// An application that knows nothing of faults: one producer and a group of two, until standard input ends. It prints the
// line "consuming" once a record has gone all the way. brokers is a list with commas. plan is "NAME,PAUSE": the name of
// the topic and the group, and the milliseconds between records.
func runWitness(_ context.Context, brokers, plan string) report {
	name, pauseMs, _ := strings.Cut(plan, ",")
	pause := must(time.ParseDuration(pauseMs + "ms"))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	seeds := kgo.SeedBrokers(strings.Split(brokers, ",")...)
	// Otherwise a broker that is killed during the first request of a connection is taken for one that wants SASL.
	retryEOF := kgo.AlwaysRetryEOF()
	producer := must(kgo.NewClient(seeds, retryEOF))
	must(kadm.NewClient(producer).CreateTopic(ctx, witnessPartitions, -1, nil, name))

	seen := &testimony{consumed: map[string]bool{}}
	announce := sync.OnceFunc(func() { fmt.Println("consuming") })
	for range 2 {
		member := must(kgo.NewClient(seeds, retryEOF, kgo.ConsumerGroup(name), kgo.ConsumeTopics(name)))
		go func() {
			for fetches := member.PollFetches(ctx); ctx.Err() == nil; fetches = member.PollFetches(ctx) {
				seen.note(func() {
					fetches.EachError(func(_ string, _ int32, err error) { seen.failedPolls = append(seen.failedPolls, err.Error()) })
					fetches.EachRecord(func(record *kgo.Record) {
						seen.consumed[placeOf(record)] = true
						announce()
					})
				})
			}
		}()
	}

	sending, stopSending := context.WithCancel(ctx)
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stopSending()
	}()
	sent := 0
	for ; sending.Err() == nil; sent++ {
		producer.Produce(ctx, &kgo.Record{Topic: name, Key: []byte(strconv.Itoa(sent))}, func(record *kgo.Record, err error) {
			seen.note(func() {
				if err != nil {
					seen.failedSends = append(seen.failedSends, err.Error())
				} else {
					seen.acked = append(seen.acked, placeOf(record))
				}
			})
		})
		time.Sleep(pause)
	}

	ending, giveUp := context.WithTimeout(ctx, witnessPatience)
	defer giveUp()
	check(producer.Flush(ending))
	for !seen.hasConsumedAll() && ending.Err() == nil {
		time.Sleep(pause)
	}
	stop()
	seen.Lock() // For good: the report is printed after this returns.
	return report{"sent": sent, "acked": seen.acked, "consumed": seen.consumed, "failedSends": seen.failedSends, "failedPolls": seen.failedPolls}
}

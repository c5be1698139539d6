package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	crowdTick      = 10 * time.Millisecond
	commitInterval = time.Second
	// Clients that connect at once. More would overflow the listener's backlog, and time the kernel's retries.
	connectingAtOnce = 100
)

// A light, even load from many clients. Records go to the producers and the partitions in turn, at RecordsPerSecond.
// Each group has one member, which reads the whole topic, commits each second and must get exactly what this job wrote.
// So the job may be repeated on a topic, with the same groups.
func crowd(ctx context.Context, j job) result {
	source := newValues(j.RecordBytes)
	producers := make([]*kgo.Client, j.Producers)
	for i := range producers {
		producers[i] = connect(j, toChosenPartitions(), kgo.MaxBufferedRecords(1<<20))
	}
	primed, timed := max(j.Producers, j.Partitions), int(j.RecordsPerSecond*j.Seconds)
	acks := newLatencies(time.Now(), timed)
	var noting sync.Mutex
	var unacknowledged sync.WaitGroup
	send := func(index int, due time.Duration) {
		value := slices.Clone(source.next())
		binary.LittleEndian.PutUint64(value, uint64(due))
		unacknowledged.Add(1)
		record := &kgo.Record{Partition: int32(index % j.Partitions), Value: value}
		producers[index%j.Producers].Produce(ctx, record, func(record *kgo.Record, err error) {
			check("producing", err)
			noting.Lock()
			acks.note(record)
			noting.Unlock()
			unacknowledged.Done()
		})
	}

	for index := range primed {
		send(index, 0)
		if index < j.Producers && (index+1)%connectingAtOnce == 0 {
			unacknowledged.Wait()
		}
	}
	unacknowledged.Wait()
	members := make([]*member, j.Groups)
	for i := range members {
		members[i] = joinGroup(ctx, j, i, primed+timed)
		if (i+1)%connectingAtOnce == 0 {
			untilRead(members[:i+1], primed)
		}
	}
	untilRead(members, primed)

	watch := startTiming()
	// Latencies leave out records that were due in the lead-in, as the priming ones claim to be.
	acks.origin = watch.startedAt.Add(-leadInTicks * tick)
	for sent, elapsed := 0, time.Duration(0); sent < timed; elapsed += crowdTick {
		time.Sleep(time.Until(watch.startedAt.Add(elapsed)))
		for ; sent < min(timed, int(j.RecordsPerSecond*(elapsed+crowdTick).Seconds())); sent++ {
			send(sent, leadInTicks*tick+elapsed)
		}
	}
	unacknowledged.Wait()
	untilRead(members, primed+timed)
	r := watch.stop(int64(timed), int64(timed*j.RecordBytes))
	r.Contents, r.AckP50Ms, r.AckP99Ms = source.tally, acks.quantileMs(0.5), acks.quantileMs(0.99)

	var leaving sync.WaitGroup
	for i, each := range members {
		if each.seen != r.Contents {
			fail("group %d read %+v, but %+v was written", i, each.seen, r.Contents)
		}
		leaving.Go(func() {
			check("committing", each.client.CommitUncommittedOffsets(ctx))
			each.client.Close()
		})
	}
	leaving.Wait()
	return r
}

type member struct {
	client   *kgo.Client
	seen     tally
	progress atomic.Int64
}

// The only member of the topic's index-th group. It reads until it has that many records.
func joinGroup(ctx context.Context, j job, index, records int) *member {
	group := kgo.ConsumerGroup(fmt.Sprintf("%s-%d", j.Topic, index))
	m := &member{client: connect(j, kgo.ConsumeTopics(j.Topic), group, kgo.AutoCommitInterval(commitInterval))}
	go func() {
		for m.seen.Records < int64(records) {
			poll(ctx, m.client, func(record *kgo.Record) { m.seen.add(record.Value) })
			m.progress.Store(m.seen.Records)
		}
	}()
	return m
}

func untilRead(members []*member, records int) {
	for _, each := range members {
		for each.progress.Load() < int64(records) {
			time.Sleep(time.Millisecond)
		}
	}
}

// Writes a record to every partition.
func sweep(ctx context.Context, j job) result {
	prime(ctx, j, connect(j, toChosenPartitions(), kgo.MaxBufferedRecords(j.Partitions)), newValues(j.RecordBytes))
	return result{}
}

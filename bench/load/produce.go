package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	bulkLinger        = 50 * time.Millisecond
	bulkBufferedBytes = 32 << 20
	// A paced load visits every partition within about this many bytes.
	pacedRoundBytes = 4 << 20
	// At least what a record adds to its value in a batch.
	recordOverheadBytes = 12
)

type batchMeter struct{ batches, bytes atomic.Int64 }

func (m *batchMeter) OnProduceBatchWritten(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.ProduceBatchMetrics) {
	m.batches.Add(1)
	m.bytes.Add(int64(batch.UncompressedBytes))
}

// Fills one partition's batch after another.
type bulkProducer struct {
	job    job
	client *kgo.Client
	source *values
	meter  batchMeter
}

func newBulkProducer(ctx context.Context, j job) *bulkProducer {
	p := &bulkProducer{job: j, source: newValues(j.RecordBytes)}
	p.client = connect(j,
		toChosenPartitions(),
		kgo.ProducerLinger(bulkLinger),
		kgo.MaxBufferedRecords(bulkBufferedBytes/j.RecordBytes),
		kgo.WithHooks(&p.meter),
	)
	prime(ctx, j, p.client, p.source)
	return p
}

func (p *bulkProducer) totalRecords() int64 {
	return p.job.TotalBytes / int64(p.job.RecordBytes)
}

// Writes the job's bytes and waits for every acknowledgement. pace is told how many records have gone, and may block.
func (p *bulkProducer) run(ctx context.Context, pace func(sent int64)) {
	runBytes := batchBytes
	if p.job.BytesPerSecond > 0 {
		runBytes = min(runBytes, pacedRoundBytes/p.job.Partitions)
	}
	runLength := int64(max(1, runBytes/(p.job.RecordBytes+recordOverheadBytes)))
	for sent, total := int64(0), p.totalRecords(); sent < total; sent += runLength {
		pace(sent)
		records := make([]kgo.Record, min(runLength, total-sent))
		partition, now := int32(sent/runLength%int64(p.job.Partitions)), time.Now()
		for i := range records {
			records[i] = kgo.Record{Partition: partition, Value: p.source.next(), Timestamp: now}
			p.client.Produce(ctx, &records[i], mustSucceed)
		}
	}
	check("flushing", p.client.Flush(ctx))
	passBarrier(ctx, p.job, p.client)
}

func (p *bulkProducer) describe(r result) result {
	r.Contents = p.source.tally
	r.MeanBatchBytes = float64(p.meter.bytes.Load()) / float64(p.meter.batches.Load())
	return r
}

// Large batches, as fast as they are taken or at BytesPerSecond.
func bulk(ctx context.Context, j job) result {
	producer := newBulkProducer(ctx, j)
	watch := startTiming()
	producer.run(ctx, func(sent int64) {
		if j.BytesPerSecond > 0 {
			due := float64(sent) * float64(j.RecordBytes) / j.BytesPerSecond
			time.Sleep(time.Until(watch.startedAt.Add(seconds(due))))
		}
	})
	records := producer.totalRecords()
	return producer.describe(watch.stop(records, records*int64(j.RecordBytes)))
}

// Many clients, each of which waits for one record's acknowledgement before it sends the next.
func small(ctx context.Context, j job) result {
	shared := newValues(j.RecordBytes)
	sources := make([]*values, j.Producers)
	clients := make([]*kgo.Client, j.Producers)
	for i := range clients {
		sources[i], clients[i] = shared.share(i, j.Producers), connect(j, toChosenPartitions())
	}
	sendUntil := func(deadline time.Time) {
		var running sync.WaitGroup
		for i, client := range clients {
			running.Go(func() {
				for more := true; more; more = time.Now().Before(deadline) {
					record := &kgo.Record{Partition: int32(i % j.Partitions), Value: sources[i].next()}
					check("producing", client.ProduceSync(ctx, record).FirstErr())
				}
			})
		}
		running.Wait()
	}

	sendUntil(time.Time{}) // One record each, to connect.
	watch := startTiming()
	sendUntil(watch.startedAt.Add(seconds(j.Seconds)))
	var written tally
	for _, source := range sources {
		written.merge(source.tally)
	}
	records := written.Records - int64(j.Producers)
	r := watch.stop(records, records*int64(j.RecordBytes))
	r.Contents = written
	return r
}

func seconds(count float64) time.Duration {
	return time.Duration(count * float64(time.Second))
}

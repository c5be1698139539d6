// The benchmark's load: one franz-go client with one set of settings, whichever broker it is pointed at.
//
// It reads a job as JSON from standard input. It prints the line "start" when the timed part begins, and a result as
// one line of JSON when it ends. Any failed write or read ends it with a non-zero status.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
)

const (
	jobTimeout   = 10 * time.Minute
	ballastBytes = 64 << 20
)

type job struct {
	Kind    string
	Brokers []string

	Topic      string
	Partitions int
	Replicas   int16
	Configs    map[string]string
	// A topic whose acknowledgement shows that all earlier writes are in the bucket. Optional.
	BarrierTopic string

	RecordBytes    int
	TotalBytes     int64
	Seconds        float64
	BytesPerSecond float64
	Producers      int
	Groups         int

	RecordsPerSecond float64

	PartitionRates []float64

	// Presigned, one for each object.
	URLs        []string
	ObjectBytes int64
	RangeBytes  int64
	Connections int
}

type result struct {
	// These cover the timed part only.
	Seconds    float64 `json:"seconds"`
	CPUSeconds float64 `json:"cpuSeconds"`
	Records    int64   `json:"records"`
	Bytes      int64   `json:"bytes"`

	// All that the job wrote to the topic or, if it only reads, found there.
	Contents       tally   `json:"contents"`
	MeanBatchBytes float64 `json:"meanBatchBytes,omitempty"`
	AckP50Ms       float64 `json:"ackP50Ms,omitempty"`
	AckP99Ms       float64 `json:"ackP99Ms,omitempty"`
	EndToEndP99Ms  float64 `json:"endToEndP99Ms,omitempty"`

	LongestWaitSeconds float64 `json:"longestWaitSeconds,omitempty"`
}

var kinds = map[string]func(context.Context, job) result{
	"create":    createTopic,
	"delete":    deleteTopic,
	"first-ack": firstAck,
	"bulk":      bulk,
	"small":     small,
	"steady":    steady,
	"tail":      tail,
	"crowd":     crowd,
	"sweep":     sweep,
	"probe":     probe,
	"read":      read,
	"put":       putObjects,
	"get":       getRanges,
}

func main() {
	// The cores belong to the brokers. Collect garbage seldom, but not so seldom that page faults cost more.
	ballast := make([]byte, ballastBytes)
	defer runtime.KeepAlive(ballast)

	var j job
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	check("reading the job", decoder.Decode(&j))
	run, known := kinds[j.Kind]
	if !known {
		fail("there is no job of kind %q", j.Kind)
	}
	time.AfterFunc(jobTimeout, func() { fail("the %s job did not end within %v", j.Kind, jobTimeout) })
	check("printing the result", json.NewEncoder(os.Stdout).Encode(run(context.Background(), j)))
}

func fail(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(1)
}

func check(doing string, err error) {
	if err != nil {
		fail("%s: %v", doing, err)
	}
}

type stopwatch struct {
	startedAt  time.Time
	cpuSeconds float64
}

func startTiming() stopwatch {
	fmt.Println("start")
	return stopwatch{time.Now(), cpuSeconds()}
}

func (s stopwatch) stop(records, bytes int64) result {
	return result{
		Seconds:    time.Since(s.startedAt).Seconds(),
		CPUSeconds: cpuSeconds() - s.cpuSeconds,
		Records:    records,
		Bytes:      bytes,
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check("reading CPU time", syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

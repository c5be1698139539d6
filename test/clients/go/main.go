// Command go-clients runs one Go client, with its default settings, against a broker, and prints what it saw as JSON.
// The test that calls it does the judging.
//
// Usage: go-clients franz-go|compacted|cooperative|copier|member|sarama|kafka-go|witness HOST:PORT NAME
//
// NAME names the topic and the group.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"
)

const (
	partitions  = 3
	recordCount = 30
)

// Record i has the value "value-i", goes to partition i mod 3, and is stamped i seconds after this.
var baseTime = time.Now().Add(-time.Hour).Truncate(time.Second)

type report map[string]any

func key(i int) []byte   { return fmt.Appendf(nil, "key-%d", i) }
func value(i int) []byte { return fmt.Appendf(nil, "value-%d", i) }

func timeOf(i int) time.Time { return baseTime.Add(time.Duration(i) * time.Second) }

func describe(partition int32, offset int64, key, value []byte) string {
	return fmt.Sprintf("%d %d %s %s", partition, offset, key, value)
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](result T, err error) T {
	check(err)
	return result
}

func main() {
	clients := map[string]func(ctx context.Context, broker, name string) report{
		"franz-go":    runFranz,
		"compacted":   runCompacted,
		"cooperative": runCooperative,
		"copier":      runCopier,
		"member":      runMember,
		"sarama":      runSarama,
		"kafka-go":    runKafkaGo,
		"witness":     runWitness,
	}
	if len(os.Args) != 4 || clients[os.Args[1]] == nil {
		log.Fatal("usage: go-clients franz-go|compacted|cooperative|copier|member|sarama|kafka-go|witness HOST:PORT NAME")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	check(json.NewEncoder(os.Stdout).Encode(clients[os.Args[1]](ctx, os.Args[2], os.Args[3])))
}

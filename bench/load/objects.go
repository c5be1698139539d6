package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// The store's own rates: plain HTTP to presigned URLs, with no SDK and no checksums in the way.

func putObjects(ctx context.Context, j job) result {
	body := newNoise(j.ObjectBytes)
	return transfer(j, len(j.URLs), func(index int, client *http.Client, scratch []byte) int64 {
		request, err := http.NewRequestWithContext(ctx, http.MethodPut, j.URLs[index], bytes.NewReader(body))
		check("making a request", err)
		exchange(client, request, http.StatusOK, scratch)
		return j.ObjectBytes
	})
}

func getRanges(ctx context.Context, j job) result {
	perObject := int(j.ObjectBytes / j.RangeBytes)
	return transfer(j, len(j.URLs)*perObject, func(index int, client *http.Client, scratch []byte) int64 {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, j.URLs[index/perObject], nil)
		check("making a request", err)
		start := int64(index%perObject) * j.RangeBytes
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", start, start+j.RangeBytes-1))
		if received := exchange(client, request, http.StatusPartialContent, scratch); received != j.RangeBytes {
			fail("a range of %d bytes came back with %d", j.RangeBytes, received)
		}
		return j.RangeBytes
	})
}

// Spreads count calls of one, which returns the bytes that it moved, over the job's connections.
func transfer(j job, count int, one func(index int, client *http.Client, scratch []byte) int64) result {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: j.Connections, WriteBufferSize: 1 << 20}}
	var taken, moved atomic.Int64
	var running sync.WaitGroup
	watch := startTiming()
	for range j.Connections {
		running.Go(func() {
			scratch := make([]byte, 1<<20)
			for index := int(taken.Add(1) - 1); index < count; index = int(taken.Add(1) - 1) {
				moved.Add(one(index, client, scratch))
			}
		})
	}
	running.Wait()
	return watch.stop(int64(count), moved.Load())
}

// Returns the size of the answer's body.
func exchange(client *http.Client, request *http.Request, wantedStatus int, scratch []byte) (received int64) {
	response, err := client.Do(request)
	check("calling the store", err)
	defer response.Body.Close()
	if response.StatusCode != wantedStatus {
		fail("the store answered %s to a %s", response.Status, request.Method)
	}
	for {
		count, err := response.Body.Read(scratch)
		received += int64(count)
		if err == io.EOF {
			return received
		}
		check("reading from the store", err)
	}
}

package main

import (
	"crypto/rand"
	"encoding/binary"
)

// Far larger than a batch or a compressor's window.
const noiseBytes = 32 << 20

func newNoise(sizeBytes int64) []byte {
	noise := make([]byte, sizeBytes)
	rand.Read(noise)
	return noise
}

// Hands out incompressible values without copying, and keeps their tally. For one goroutine.
type values struct {
	noise     []byte
	at        int
	sizeBytes int
	tally     tally
}

func newValues(sizeBytes int) *values {
	return &values{noise: newNoise(noiseBytes), sizeBytes: sizeBytes}
}

// The index-th of count sources that share this one's noise.
func (v *values) share(index, count int) *values {
	return &values{noise: v.noise, at: index * (len(v.noise) / count), sizeBytes: v.sizeBytes}
}

func (v *values) next() []byte {
	if v.at+v.sizeBytes > len(v.noise) {
		v.at = 0
	}
	value := v.noise[v.at : v.at+v.sizeBytes]
	v.at += v.sizeBytes
	v.tally.add(value)
	return value
}

// Tells sets of records apart in any order, so that a loss cannot hide behind a duplicate.
type tally struct {
	Records int64  `json:"records"`
	Bytes   int64  `json:"bytes"`
	Sum     uint32 `json:"sum"`
}

// Sums the end of a value, since a steady load overwrites the start with a time.
func (t *tally) add(value []byte) {
	t.merge(tally{1, int64(len(value)), binary.LittleEndian.Uint32(value[len(value)-4:])})
}

func (t *tally) merge(other tally) {
	t.Records += other.Records
	t.Bytes += other.Bytes
	t.Sum += other.Sum
}

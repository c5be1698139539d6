// A TCP proxy that adds a fixed time to every round trip, as a network between machines does. It does not limit the rate.
//
// Its arguments are triples: the address to listen on, the address to forward to, and the delay. It prints "ready" once
// it listens, and ends when its standard input does.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	chunkBytes = 64 << 10
	// Bounds what one connection holds back, far above what a delay of 30 ms needs.
	heldChunks = 1024
)

type chunk struct {
	buffer    *[chunkBytes]byte
	sizeBytes int
	due       time.Time
}

var buffers = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

func main() {
	for route := range slices.Chunk(os.Args[1:], 3) {
		delay, err := time.ParseDuration(route[2])
		if err != nil {
			log.Fatal(err)
		}
		listener, err := net.Listen("tcp", route[0])
		if err != nil {
			log.Fatal(err)
		}
		go serve(listener, route[1], delay)
	}
	fmt.Println("ready")
	io.Copy(io.Discard, os.Stdin)
}

func serve(listener net.Listener, target string, delay time.Duration) {
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go forward(client, target, delay)
	}
}

// Requests carry the whole delay, so that the kernel can pass large answers on without a copy.
func forward(client net.Conn, target string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	held := make(chan chunk, heldChunks)
	go hold(client, held, delay)
	go release(held, server)
	io.Copy(client, server)
}

func hold(client net.Conn, held chan<- chunk, delay time.Duration) {
	defer close(held)
	for {
		buffer := buffers.Get().(*[chunkBytes]byte)
		sizeBytes, err := client.Read(buffer[:])
		if err != nil {
			return
		}
		held <- chunk{buffer, sizeBytes, time.Now().Add(delay)}
	}
}

func release(held <-chan chunk, server net.Conn) {
	defer server.Close()
	for each := range held {
		time.Sleep(time.Until(each.due))
		// A failed write shows as the end of the answers, which closes the client.
		server.Write(each.buffer[:each.sizeBytes])
		buffers.Put(each.buffer)
	}
}

package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// runCooperative lets a second member into a group of one, with franz-go's default balancer, which is cooperative.
func runCooperative(ctx context.Context, broker, name string) report {
	client := must(kgo.NewClient(kgo.SeedBrokers(broker)))
	defer client.Close()
	must(kadm.NewClient(client).CreateTopic(ctx, 4, -1, nil, name))

	join := func() (member *kgo.Client, assigned, revoked chan []int32) {
		assigned, revoked = make(chan []int32, 16), make(chan []int32, 16)
		tell := func(changes chan []int32) func(context.Context, *kgo.Client, map[string][]int32) {
			return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
				if len(changed[name]) > 0 {
					changes <- append([]int32(nil), changed[name]...)
				}
			}
		}
		member = must(kgo.NewClient(
			kgo.SeedBrokers(broker), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name),
			kgo.OnPartitionsAssigned(tell(assigned)), kgo.OnPartitionsRevoked(tell(revoked)),
		))
		return member, assigned, revoked
	}

	first, firstAssigned, firstRevoked := join()
	defer first.Close()
	<-firstAssigned
	second, secondAssigned, _ := join()
	defer second.Close()
	return report{"revoked": <-firstRevoked, "handedOver": <-secondAssigned}
}

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	crowdHeartbeat = 500 * time.Millisecond
	crowdPatience  = 60 * time.Second
)

// shares counts the members that hold exactly their share of the partitions.
type shares struct {
	sync.Mutex
	each, lacking int
	settled       chan struct{}
}

type callback = func(context.Context, *kgo.Client, map[string][]int32)

func (s *shares) counter(held *int, sign int) callback {
	return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
		s.Lock()
		defer s.Unlock()
		if *held == s.each {
			s.lacking++
		}
		for _, partitions := range topics {
			*held += sign * len(partitions)
		}
		if *held == s.each {
			s.lacking--
		}
		if s.lacking == 0 {
			select {
			case s.settled <- struct{}{}:
			default:
			}
		}
	}
}

// crowd is the load of benches/groups.py. It starts all members of all groups at once, and prints
// the Unix times at which it began and at which each member had its share. None of them fetches.
func crowd(address, topic, protocol string, groups, members, partitions int) {
	all := shares{each: partitions / members, lacking: groups * members, settled: make(chan struct{}, 1)}
	began := time.Now()
	var clients []*kgo.Client
	for index := range groups * members {
		held := new(int)
		options := []kgo.Opt{
			kgo.SeedBrokers(address),
			kgo.ConsumerGroup(fmt.Sprintf("crowd-%d-%d", os.Getpid(), index%groups)),
			kgo.ConsumeTopics(topic),
			kgo.HeartbeatInterval(crowdHeartbeat),
			kgo.OnPartitionsAssigned(all.counter(held, 1)),
			kgo.OnPartitionsRevoked(all.counter(held, -1)),
			kgo.OnPartitionsLost(all.counter(held, -1)),
		}
		if protocol == "consumer" {
			options = append(options, kgo.ServerSideBalancer())
		}
		client, err := kgo.NewClient(options...)
		check(err)
		client.PauseFetchTopics(topic)
		clients = append(clients, client)
	}
	select {
	case <-all.settled:
		fmt.Println(float64(began.UnixMicro())/1e6, float64(time.Now().UnixMicro())/1e6)
	case <-time.After(crowdPatience):
		log.Fatal("the groups did not settle")
	}
	// They leave, so that the end of their sessions does not fall into a later measurement.
	var leaving sync.WaitGroup
	for _, client := range clients {
		leaving.Go(client.Close)
	}
	leaving.Wait()
}

package main

import (
	"context"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

const sweepWait = 10 * time.Millisecond

func (franzClient) offsets(address, topic string, start, last int64) ([]int64, error) {
	from := map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(start)}}
	consumer, err := kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.ConsumePartitions(from),
		kgo.FetchMaxWait(sweepWait),
	)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	var offsets []int64
	for !slices.Contains(offsets, last) {
		fetches := consumer.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachRecord(func(message *kgo.Record) { offsets = append(offsets, message.Offset) })
	}
	return offsets, nil
}

func (saramaClient) offsets(address, topic string, start, last int64) ([]int64, error) {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = sweepWait
	consumer, err := sarama.NewConsumer([]string{address}, config)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(topic, 0, start)
	if err != nil {
		return nil, err
	}
	defer partition.Close()
	var offsets []int64
	for !slices.Contains(offsets, last) {
		select {
		case err := <-partition.Errors():
			return nil, err
		case message := <-partition.Messages():
			offsets = append(offsets, message.Offset)
		}
	}
	return offsets, nil
}

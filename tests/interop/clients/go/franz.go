package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzClient struct{}

func (franzClient) produce(address, topic, codec string, records []record) error {
	codecs := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	producer, err := securedClient(
		kgo.SeedBrokers(address),
		kgo.ProducerBatchCompression(codecs[codec]),
		kgo.ProducerBatchMaxBytes(maxBatchBytes),
	)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*kgo.Record
	for _, each := range records {
		message := &kgo.Record{Topic: topic, Key: each.key, Value: each.value}
		for _, h := range each.headers {
			message.Headers = append(message.Headers, kgo.RecordHeader{Key: h.name, Value: h.value})
		}
		messages = append(messages, message)
	}
	return producer.ProduceSync(context.Background(), messages...).FirstErr()
}

func (franzClient) consume(address, topic string, count int) ([]record, error) {
	start := map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}
	consumer, err := securedClient(kgo.SeedBrokers(address), kgo.ConsumePartitions(start))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	var records []record
	for len(records) < count {
		fetches := consumer.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, message := range fetches.Records() {
			next := record{key: message.Key, value: message.Value}
			for _, h := range message.Headers {
				next.headers = append(next.headers, header{h.Key, h.Value})
			}
			records = append(records, next)
		}
	}
	return records, nil
}

func (franzClient) member(until context.Context, address, topic, group, protocol string) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(address),
		kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(group),
		kgo.HeartbeatInterval(interval),
		kgo.AutoCommitInterval(interval),
		// Otherwise the last poll's records are committed only after the next.
		kgo.GreedyAutoCommit(),
		// A partition that is added waits for the fetch that is under way.
		kgo.FetchMaxWait(interval),
	}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	consumer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		fetches := consumer.PollFetches(until)
		if until.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, message := range fetches.Records() {
			fmt.Println(message.Partition, message.Offset)
		}
	}
}

package main

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func (saramaClient) produce(address, topic, codec string, records []record) error {
	config := securedConfig()
	config.Producer.Return.Successes = true
	config.Producer.MaxMessageBytes = maxBatchBytes
	// Sarama keeps records in order only with these three.
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer([]string{address}, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, each := range records {
		message := &sarama.ProducerMessage{
			Topic: topic,
			Key:   sarama.ByteEncoder(each.key),
			Value: sarama.ByteEncoder(each.value),
		}
		for _, h := range each.headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(h.name), Value: h.value})
		}
		messages = append(messages, message)
	}
	return producer.SendMessages(messages)
}

func (saramaClient) consume(address, topic string, count int) ([]record, error) {
	config := securedConfig()
	config.Consumer.Return.Errors = true
	consumer, err := sarama.NewConsumer([]string{address}, config)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	defer partition.Close()
	var records []record
	for len(records) < count {
		select {
		case err := <-partition.Errors():
			return nil, err
		case message := <-partition.Messages():
			next := record{key: message.Key, value: message.Value}
			for _, h := range message.Headers {
				next.headers = append(next.headers, header{string(h.Key), h.Value})
			}
			records = append(records, next)
		}
	}
	return records, nil
}

func (client saramaClient) member(until context.Context, address, topic, group, _ string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = interval
	config.Consumer.Group.Heartbeat.Interval = interval
	consumer, err := sarama.NewConsumerGroup([]string{address}, group, config)
	if err != nil {
		return err
	}
	defer consumer.Close()
	// Each call lasts for one generation.
	for until.Err() == nil {
		if err := consumer.Consume(until, []string{topic}, client); err != nil {
			return err
		}
	}
	return nil
}

func (saramaClient) Setup(sarama.ConsumerGroupSession) error { return nil }

func (saramaClient) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaClient) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(message.Partition, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}

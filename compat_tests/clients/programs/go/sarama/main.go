package main

import (
	"context"
	"log"

	"github.com/IBM/sarama"

	. "programs/driver"
)

var brokers = []string{Servers}

func main() {
	sarama.Logger = log.Default()
	Client{Produce: produce, Consume: consume, Transact: transact, Member: member}.Run()
}

// The protocol version stays at the release's default, as it does for most users.
func newConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Consumer.MaxWaitTime = FetchWait
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = Heartbeat
	config.Consumer.Group.Heartbeat.Interval = Heartbeat
	config.Consumer.Group.Session.Timeout = Session
	config.Net.MaxOpenRequests = 1
	return config
}

func allowZstd(config *sarama.Config) {
	if !config.Version.IsAtLeast(sarama.V2_1_0_0) {
		config.Version = sarama.V2_1_0_0
	}
}

func convert(r Record) *sarama.ProducerMessage {
	message := &sarama.ProducerMessage{
		Topic: Topic, Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value), Timestamp: r.Time,
	}
	for _, h := range r.Headers {
		message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(h.Name), Value: h.Value})
	}
	return message
}

func produce(codec string, records []Record) {
	config := newConfig()
	Check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	if codec == "zstd" {
		allowZstd(config)
	}
	producer := Must(sarama.NewSyncProducer(brokers, config))
	var messages []*sarama.ProducerMessage
	for _, record := range records {
		messages = append(messages, convert(record))
	}
	Check(producer.SendMessages(messages))
	Check(producer.Close())
}

func consume(start int64, count int) {
	config := newConfig()
	allowZstd(config)
	partition := Must(Must(sarama.NewConsumer(brokers, config)).ConsumePartition(Topic, 0, start))
	for range count {
		m := <-partition.Messages()
		record := Record{Time: m.Timestamp, Key: m.Key, Value: m.Value}
		for _, h := range m.Headers {
			record.Headers = append(record.Headers, Header{Name: string(h.Key), Value: h.Value})
		}
		Print(m.Offset, record)
	}
}

func transact(group string, records []Record) {
	config := newConfig()
	config.Producer.Idempotent = true
	config.Producer.Transaction.ID = group
	producer := Must(sarama.NewSyncProducer(brokers, config))
	for index, record := range records {
		Check(producer.BeginTxn())
		Check(producer.SendMessages([]*sarama.ProducerMessage{convert(record)}))
		Check(producer.AddMessageToTxn(&sarama.ConsumerMessage{Topic: Topic, Offset: int64(index)}, group, nil))
		if record.Aborts() {
			Check(producer.AbortTxn())
		} else {
			Check(producer.CommitTxn())
		}
	}
	Check(producer.Close())
}

func member(running context.Context, group string) {
	consumers := Must(sarama.NewConsumerGroup(brokers, group, newConfig()))
	for running.Err() == nil {
		Check(consumers.Consume(running, []string{Topic}, handler{}))
	}
	Check(consumers.Close())
}

type handler struct{}

func (handler) Setup(session sarama.ConsumerGroupSession) error {
	ReportPartitions("assigned", session.Claims()[Topic])
	return nil
}

func (handler) Cleanup(session sarama.ConsumerGroupSession) error {
	ReportPartitions("revoked", session.Claims()[Topic])
	return nil
}

func (handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		ReportRead(message.Partition, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}

package main

import (
	"context"
	"log"
	"time"

	"github.com/segmentio/kafka-go"

	. "programs/driver"
)

func main() {
	Client{Produce: produce, Consume: consume, Member: member}.Run()
}

func produce(codec string, records []Record) {
	writer := kafka.Writer{
		Addr: kafka.TCP(Servers), Topic: Topic, RequiredAcks: kafka.RequireAll, BatchTimeout: 50 * time.Millisecond,
	}
	Check(writer.Compression.UnmarshalText([]byte(codec)))
	var messages []kafka.Message
	for _, r := range records {
		message := kafka.Message{Key: r.Key, Value: r.Value, Time: r.Time}
		for _, h := range r.Headers {
			message.Headers = append(message.Headers, kafka.Header{Key: h.Name, Value: h.Value})
		}
		messages = append(messages, message)
	}
	Check(writer.WriteMessages(context.Background(), messages...))
	Check(writer.Close())
}

func newReader(partition int, start int64) *kafka.Reader {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{Servers}, Topic: Topic, Partition: partition, MaxWait: FetchWait, ErrorLogger: log.Default(),
	})
	Check(reader.SetOffset(start))
	return reader
}

func consume(start int64, count int) {
	reader := newReader(0, start)
	for range count {
		m := Must(reader.ReadMessage(context.Background()))
		record := Record{Time: m.Time, Key: m.Key, Value: m.Value}
		for _, h := range m.Headers {
			record.Headers = append(record.Headers, Header{Name: h.Key, Value: h.Value})
		}
		Print(m.Offset, record)
	}
}

// A Reader with a group id runs on ConsumerGroup too, but does not tell its assignment.
func member(running context.Context, group string) {
	consumers := Must(kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
		ID: group, Brokers: []string{Servers}, Topics: []string{Topic}, ErrorLogger: log.Default(),
		HeartbeatInterval: Heartbeat, SessionTimeout: Session, JoinGroupBackoff: Heartbeat,
	}))
	defer consumers.Close()
	for {
		generation, err := consumers.Next(running)
		if running.Err() != nil {
			return
		}
		if err != nil {
			log.Print(err)
			continue
		}
		for _, assignment := range generation.Assignments[Topic] {
			generation.Start(func(current context.Context) { read(current, generation, assignment) })
		}
	}
}

func read(current context.Context, generation *kafka.Generation, assignment kafka.PartitionAssignment) {
	partition := int32(assignment.ID)
	ReportPartitions("assigned", []int32{partition})
	defer ReportPartitions("revoked", []int32{partition})
	reader := newReader(assignment.ID, assignment.Offset)
	defer reader.Close()
	for {
		message, err := reader.ReadMessage(current)
		if current.Err() != nil {
			return
		}
		Check(err)
		ReportRead(partition, message.Offset)
		Check(generation.CommitOffsets(map[string]map[int]int64{Topic: {assignment.ID: message.Offset + 1}}))
	}
}

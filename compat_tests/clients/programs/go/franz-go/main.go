package main

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	. "programs/driver"
)

var forever = context.Background()

func main() {
	Client{Produce: produce, Consume: consume, Transact: transact, Member: member}.Run()
}

func options(more ...kgo.Opt) []kgo.Opt {
	return append(more,
		kgo.SeedBrokers(Servers),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.FetchMaxWait(FetchWait),
		kgo.HeartbeatInterval(Heartbeat),
		kgo.SessionTimeout(Session),
		kgo.WithLogger(kgo.BasicLogger(log.Writer(), kgo.LogLevelWarn, nil)),
	)
}

func convert(r Record) *kgo.Record {
	record := &kgo.Record{Topic: Topic, Key: r.Key, Value: r.Value, Timestamp: r.Time}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	return record
}

func produce(codec string, records []Record) {
	codecs := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	client := Must(kgo.NewClient(options(kgo.ProducerBatchCompression(codecs[codec]))...))
	defer client.Close()
	var converted []*kgo.Record
	for _, record := range records {
		converted = append(converted, convert(record))
	}
	Check(client.ProduceSync(forever, converted...).FirstErr())
}

func consume(start int64, count int) {
	from := map[string]map[int32]kgo.Offset{Topic: {0: kgo.NewOffset().At(start)}}
	committed := kgo.FetchIsolationLevel(kgo.ReadCommitted())
	client := Must(kgo.NewClient(options(kgo.ConsumePartitions(from), committed)...))
	defer client.Close()
	for count > 0 {
		fetches := client.PollRecords(forever, count)
		Check(fetches.Err())
		for _, r := range fetches.Records() {
			record := Record{Time: r.Timestamp, Key: r.Key, Value: r.Value}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, Header{Name: h.Key, Value: h.Value})
			}
			Print(r.Offset, record)
			count--
		}
	}
}

// franz-go commits only offsets that it has read, so each transaction reads up to the one it needs.
func transact(group string, records []Record) {
	session := Must(kgo.NewGroupTransactSession(options(
		kgo.TransactionalID(group), kgo.ConsumerGroup(group), kgo.ConsumeTopics(Topic),
		kgo.KeepControlRecords(),
	)...))
	defer session.Close()
	for index, record := range records {
		Check(session.Begin())
		Check(session.ProduceSync(forever, convert(record)).FirstErr())
		for offset := int64(-1); offset < int64(index); {
			fetches := session.PollRecords(forever, 1)
			Check(fetches.Err())
			fetches.EachRecord(func(r *kgo.Record) { offset = r.Offset })
		}
		Must(session.End(forever, kgo.TransactionEndTry(!record.Aborts())))
	}
}

func member(running context.Context, group string) {
	reporter := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			ReportPartitions(event, partitions[Topic])
		}
	}
	client := Must(kgo.NewClient(options(
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(Topic), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(reporter("assigned")), kgo.OnPartitionsRevoked(reporter("revoked")),
	)...))
	defer client.Close()
	for running.Err() == nil {
		client.PollFetches(running).EachRecord(func(r *kgo.Record) { ReportRead(r.Partition, r.Offset) })
		Check(client.CommitUncommittedOffsets(forever))
	}
}

// The worker that share/workers.py describes, with franz-go.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client, err := kgo.NewClient(
		kgo.SeedBrokers(os.Args[1]), kgo.ConsumeTopics(os.Args[2]), kgo.ShareGroup(os.Args[3]),
		kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) { check(results.Error()) }),
		kgo.WithLogger(kgo.BasicLogger(log.Writer(), kgo.LogLevelWarn, nil)),
	)
	check(err)
	defer client.Close()
	for {
		fetches := client.PollFetches(running)
		if running.Err() != nil {
			return
		}
		check(fetches.Err())
		records := fetches.Records()
		for _, record := range records {
			record.Ack(verdict(client, record))
		}
		check(client.FlushAcks(context.Background()))
		report("settled", records...)
	}
}

func verdict(client *kgo.Client, record *kgo.Record) kgo.AckStatus {
	switch key, isFirst := string(record.Key), record.DeliveryCount() == 1; {
	case key == "poison", key == "retry" && isFirst:
		return kgo.AckRelease
	case key == "reject":
		return kgo.AckReject
	case key == "slow":
		record.Ack(kgo.AckRenew)
		check(client.FlushAcks(context.Background()))
	case key == "hang" && isFirst:
		report("hung", record)
		select {}
	}
	return kgo.AckAccept
}

func report(event string, records ...*kgo.Record) {
	items := [][]any{}
	for _, r := range records {
		items = append(items, []any{r.Partition, r.Offset, r.DeliveryCount(), string(r.Value)})
	}
	encoded, err := json.Marshal(items)
	check(err)
	fmt.Printf("{\"event\": %q, \"items\": %s}\n", event, encoded)
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

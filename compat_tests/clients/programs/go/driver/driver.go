// Package driver is the command line that program.py describes, for the Go clients.
package driver

import (
	"bufio"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	FetchWait = 100 * time.Millisecond
	Heartbeat = 200 * time.Millisecond
	Session   = 2 * time.Minute
)

var Servers, Topic = os.Args[2], os.Args[3]

type Header struct {
	Name  string
	Value []byte
}

type Record struct {
	Time       time.Time
	Key, Value []byte
	Headers    []Header
}

func (r Record) Aborts() bool { return string(r.Key) == "abort" }

type Client struct {
	Produce  func(codec string, records []Record)
	Consume  func(start int64, count int)
	Transact func(group string, records []Record)
	// The context ends at SIGTERM.
	Member func(running context.Context, group string)
}

func (c Client) Run() {
	switch argument := os.Args[4]; os.Args[1] {
	case "produce":
		c.Produce(argument, readRecords())
	case "consume":
		c.Consume(int64(Must(strconv.Atoi(argument))), Must(strconv.Atoi(os.Args[5])))
	case "transact":
		c.Transact(argument, readRecords())
	case "member":
		running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		c.Member(running, argument)
	}
}

func Check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Must[T any](value T, err error) T {
	Check(err)
	return value
}

func Print(offset int64, r Record) {
	words := []any{offset, r.Time.UnixMilli(), encode(r.Key), encode(r.Value)}
	for _, header := range r.Headers {
		words = append(words, encode([]byte(header.Name)), encode(header.Value))
	}
	fmt.Println(words...)
}

func ReportPartitions(event string, partitions []int32) {
	items := [][]any{}
	for _, partition := range partitions {
		items = append(items, []any{Topic, partition})
	}
	report(event, items)
}

func ReportRead(partition int32, offset int64) {
	report("read", [][]any{{Topic, partition, offset}})
}

func report(event string, items [][]any) {
	fmt.Printf("{\"event\": %q, \"items\": %s}\n", event, Must(json.Marshal(items)))
}

func readRecords() (records []Record) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		at := time.UnixMilli(Must(strconv.ParseInt(words[0], 10, 64)))
		record := Record{Time: at, Key: decode(words[1]), Value: decode(words[2])}
		for i := 3; i < len(words); i += 2 {
			header := Header{string(decode(words[i])), decode(words[i+1])}
			record.Headers = append(record.Headers, header)
		}
		records = append(records, record)
	}
	return records
}

func encode(data []byte) string {
	if data == nil {
		return "-"
	}
	return "x" + hex.EncodeToString(data)
}

func decode(word string) []byte {
	if word == "-" {
		return nil
	}
	return Must(hex.DecodeString(word[1:]))
}

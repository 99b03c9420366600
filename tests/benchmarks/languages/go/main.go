// Measures grpc-go and nats.go. ../../language_rows.py describes the workload.
package main

//go:generate ./generate.sh

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	vt "github.com/planetscale/vtprotobuf/codec/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "throughput/gen/subgatev1"
)

const (
	subject   = "bench"
	size      = 128
	batchSize = 256
)

var (
	address        = os.Getenv("SUBGATE_SERVER")
	sent, received uint64
	window         = make(chan struct{}, 64) // Holds one item for each batch in flight.
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func writeSequence(payload []byte) {
	binary.LittleEndian.PutUint64(payload, sent)
	sent++
}

func receive(data []byte) {
	if len(data) != size || binary.LittleEndian.Uint64(data) != received {
		log.Fatalf("message %d is missing or corrupt", received)
	}
	if received++; received%batchSize == 0 {
		<-window
	}
}

func connectSubgate(vtprotobuf bool) (send func()) {
	var options []grpc.CallOption
	if vtprotobuf {
		options = append(options, grpc.ForceCodec(vt.Codec{}))
	}
	connect := func() pb.PubSubServiceClient {
		plain := grpc.WithTransportCredentials(insecure.NewCredentials())
		return pb.NewPubSubServiceClient(must(grpc.NewClient(address, plain)))
	}
	ctx := context.Background()
	request := &pb.SubscribeRequest{Subjects: []string{subject}}
	incoming := must(connect().Subscribe(ctx, request, options...))
	must(incoming.Recv())
	go func() {
		var response pb.SubscribeResponse
		for {
			if vtprotobuf {
				response.ResetVT() // Keeps the messages' memory for the next ones.
			}
			check(incoming.RecvMsg(&response))
			for _, message := range response.GetMessages() {
				receive(message.GetData())
			}
		}
	}()

	outgoing := must(connect().PublishStream(ctx, options...))
	// Send has encoded a batch when it returns, so without a stats handler the batch can be reused.
	var batch pb.PublishStreamRequest
	for range batchSize {
		batch.Messages = append(batch.Messages, &pb.Message{Subject: subject, Data: make([]byte, size)})
	}
	return func() {
		for _, message := range batch.Messages {
			writeSequence(message.Data)
		}
		check(outgoing.Send(&batch))
	}
}

func connectNats() (send func()) {
	subscriber := must(nats.Connect(address))
	must(subscriber.Subscribe(subject, func(message *nats.Msg) { receive(message.Data) }))
	check(subscriber.Flush())

	publisher := must(nats.Connect(address))
	payload := make([]byte, size)
	return func() {
		for range batchSize {
			writeSequence(payload)
			check(publisher.Publish(subject, payload))
		}
	}
}

func measureRate(send func(), seconds string) float64 {
	duration := must(time.ParseDuration(seconds + "s"))
	first, start := sent, time.Now()
	for time.Since(start) < duration {
		window <- struct{}{}
		send()
	}
	for len(window) > 0 {
		time.Sleep(100 * time.Microsecond)
	}
	return float64(sent-first) / time.Since(start).Seconds()
}

func main() {
	var send func()
	switch os.Args[1] {
	case "subgate":
		send = connectSubgate(false)
	case "vtprotobuf":
		send = connectSubgate(true)
	case "nats":
		send = connectNats()
	}
	measureRate(send, os.Args[2])
	fmt.Println(measureRate(send, os.Args[3]))
}

// Consume processes a durable subscription, which is created on first use.
package main

import (
	"context"
	"fmt"
	"os"

	"examples/gateway"
	pb "examples/gen/subgatev1"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "Usage: consume DURABLE [PATTERN...]")
		os.Exit(2)
	}
	gateway.Run(consume)
}

func consume(ctx context.Context, client pb.PubSubServiceClient) error {
	request := &pb.SubscribeRequest{Durable: os.Args[1], Subjects: os.Args[2:]}
	return gateway.Subscribe(ctx, client, request, func(messages []*pb.Message) error {
		var ack pb.AckRequest
		for _, message := range messages {
			if len(message.GetData()) > 0 {
				fmt.Printf("%s: %s\n", message.GetSubject(), message.GetData())
				ack.AckIds = append(ack.AckIds, message.GetAckId())
			} else {
				// ACTION_REJECT makes it a dead letter. ACTION_NACK would schedule a retry.
				ack.Changes = append(ack.Changes, &pb.AckChange{
					AckId:  message.GetAckId(),
					Action: pb.AckChange_ACTION_REJECT,
					Reason: "it is empty",
				})
			}
		}
		// Acknowledge after processing, since unacknowledged messages are redelivered.
		ctx, cancel := context.WithTimeout(ctx, gateway.Timeout)
		defer cancel()
		response, err := client.Ack(ctx, &ack)
		for _, failure := range response.GetFailures() {
			fmt.Fprintln(os.Stderr, "not settled:", failure.GetError().GetMessage())
		}
		return err
	})
}

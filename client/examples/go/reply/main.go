// Reply responds to requests with a greeting. Instances share them through a queue group.
package main

import (
	"context"
	"fmt"
	"os"

	"google.golang.org/grpc/codes"

	"examples/gateway"
	pb "examples/gen/subgatev1"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "Usage: reply SUBJECT")
		os.Exit(2)
	}
	gateway.Run(reply)
}

func reply(ctx context.Context, client pb.PubSubServiceClient) error {
	request := &pb.SubscribeRequest{Subjects: os.Args[1:], QueueGroup: "greeters"}
	return gateway.Subscribe(ctx, client, request, func(messages []*pb.Message) error {
		var replies pb.PublishRequest
		for _, message := range messages {
			// Plain publishes arrive here too. Only requests have an expire time.
			if message.GetExpireTime() != nil {
				replies.Messages = append(replies.Messages, greet(message))
			}
		}
		ctx, cancel := context.WithTimeout(ctx, gateway.Timeout)
		defer cancel()
		_, err := client.Publish(ctx, &replies)
		return err
	})
}

func greet(request *pb.Message) *pb.Message {
	name := request.GetData()
	if len(name) == 0 || len(name) > 100 {
		return &pb.Message{Subject: request.GetReplyTo(), Error: &pb.ResponderError{
			Code:    int32(codes.InvalidArgument),
			Message: "a name has 1 to 100 bytes",
		}}
	}
	return &pb.Message{Subject: request.GetReplyTo(), Data: fmt.Appendf(nil, "hello, %s", name)}
}

// Package gateway provides connection setup and automatic resubscription for the examples.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "examples/gen/subgatev1"
)

// Timeout is the deadline for unary calls.
const Timeout = 30 * time.Second

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }

// Connect reads SUBGATE_SERVER, SUBGATE_TOKEN and SUBGATE_TLS_CA.
func Connect() (conn *grpc.ClientConn, err error) {
	transport := insecure.NewCredentials()
	if ca := os.Getenv("SUBGATE_TLS_CA"); ca != "" {
		if transport, err = credentials.NewClientTLSFromFile(ca, ""); err != nil {
			return nil, err
		}
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		// Detects a half-open connection.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
	}
	if token := strings.TrimSpace(os.Getenv("SUBGATE_TOKEN")); token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(token)))
	}
	return grpc.NewClient(cmp.Or(os.Getenv("SUBGATE_SERVER"), "127.0.0.1:50051"), options...)
}

// Describe formats the error reason, or the status code if there is none, and the message.
func Describe(err error) string {
	failure := status.Convert(err)
	reason := failure.Code().String()
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			reason = info.GetReason()
		}
	}
	return fmt.Sprintf("%s: %s", reason, failure.Message())
}

// Run calls main with a client and a context that SIGINT cancels, and exits with its error.
func Run(main func(context.Context, pb.PubSubServiceClient) error) {
	log.SetFlags(0)
	conn, err := Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := main(ctx, pb.NewPubSubServiceClient(conn)); err != nil && ctx.Err() == nil {
		log.Fatal(Describe(err))
	}
}

// Subscribe passes each batch to handle, and resubscribes if the stream or handle fails.
func Subscribe(ctx context.Context, client pb.PubSubServiceClient, request *pb.SubscribeRequest,
	handle func([]*pb.Message) error) error {
	const firstDelay = 100 * time.Millisecond
	delay := firstDelay
	receive := func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := client.Subscribe(ctx, request)
		if err != nil {
			return err
		}
		for {
			response, err := stream.Recv()
			if err != nil {
				return err
			}
			if len(response.GetMessages()) > 0 {
				if err := handle(response.GetMessages()); err != nil {
					return err
				}
			} else if response.GetNotice().GetKind() == pb.Notice_KIND_SUBSCRIBED {
				log.Print("subscribed")
				delay = firstDelay
			}
		}
	}
	for {
		err := receive()
		if ctx.Err() != nil || isPermanent(err) {
			return err
		}
		log.Print("subscribing again after ", Describe(err))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay/2 + rand.N(delay/2)):
			delay = min(2*delay, 5*time.Second)
		}
	}
}

// isPermanent reports whether a retry cannot fix err.
func isPermanent(err error) bool {
	switch status.Code(err) {
	case codes.FailedPrecondition, codes.InvalidArgument, codes.NotFound,
		codes.PermissionDenied, codes.Unauthenticated, codes.Unimplemented:
		return true
	}
	return false
}

"""Replies to requests with a greeting. Instances share them through a queue group.

Usage: python reply.py SUBJECT
"""

import sys
from collections.abc import Sequence

import gateway
import grpc
from subgate.v1 import pubsub_pb2 as pb
from subgate.v1.pubsub_pb2_grpc import PubSubServiceStub


def greet(request: pb.Message) -> pb.Message:
    if not 0 < len(request.data) <= 100:
        code = grpc.StatusCode.INVALID_ARGUMENT.value[0]
        error = pb.ResponderError(code=code, message="a name has 1 to 100 bytes")
        return pb.Message(subject=request.reply_to, error=error)
    return pb.Message(subject=request.reply_to, data=b"hello, " + request.data)


def main(stub: PubSubServiceStub) -> None:
    def send_replies(messages: Sequence[pb.Message]) -> None:
        # Plain publishes arrive here too. Only requests have an expire_time.
        replies = [greet(message) for message in messages if message.HasField("expire_time")]
        stub.Publish(pb.PublishRequest(messages=replies), metadata=gateway.METADATA, timeout=30)

    request = pb.SubscribeRequest(subjects=sys.argv[1:], queue_group="greeters")
    gateway.subscribe(stub, request, send_replies)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    gateway.run(main)

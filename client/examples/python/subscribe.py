"""Prints the messages that match.

Usage: python subscribe.py PATTERN...
"""

import sys
from collections.abc import Sequence

import gateway
from subgate.v1 import pubsub_pb2 as pb
from subgate.v1.pubsub_pb2_grpc import PubSubServiceStub


def print_messages(messages: Sequence[pb.Message]) -> None:
    for message in messages:
        print(f"{message.subject}: {message.data.decode(errors='replace')}", flush=True)


def main(stub: PubSubServiceStub) -> None:
    gateway.subscribe(stub, pb.SubscribeRequest(subjects=sys.argv[1:]), print_messages)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    gateway.run(main)

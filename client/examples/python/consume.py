"""Consumes a durable subscription, which is created on first use.

Usage: python consume.py DURABLE [PATTERN...]
"""

import sys
from collections.abc import Sequence

import gateway
from subgate.v1 import pubsub_pb2 as pb
from subgate.v1.pubsub_pb2_grpc import PubSubServiceStub


def main(stub: PubSubServiceStub) -> None:
    def process_messages(messages: Sequence[pb.Message]) -> None:
        ack = pb.AckRequest()
        for message in messages:
            if message.data:
                print(f"{message.subject}: {message.data.decode(errors='replace')}", flush=True)
                ack.ack_ids.append(message.ack_id)
            else:
                # ACTION_REJECT makes it a dead letter. ACTION_NACK would schedule a retry.
                reject = pb.AckChange.ACTION_REJECT
                ack.changes.add(ack_id=message.ack_id, action=reject, reason="it is empty")
        # Acknowledge after processing, since unacknowledged messages are redelivered.
        for failure in stub.Ack(ack, metadata=gateway.METADATA, timeout=30).failures:
            print(f"not settled: {failure.error.message}", file=sys.stderr)

    durable, *patterns = sys.argv[1:]
    gateway.subscribe(
        stub, pb.SubscribeRequest(durable=durable, subjects=patterns), process_messages
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    gateway.run(main)

"""Shared by the examples: connection setup and automatic resubscription."""

import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import grpc
from subgate.v1 import pubsub_pb2 as pb
from subgate.v1.pubsub_pb2_grpc import PubSubServiceStub

# Pass it with every call. gRPC's own call credentials would work only with TLS.
TOKEN = os.environ.get("SUBGATE_TOKEN", "").strip()
METADATA = (("authorization", f"Bearer {TOKEN}"),) if TOKEN else ()

# Permanent errors, which a retry cannot fix.
PERMANENT_ERRORS = {
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNIMPLEMENTED,
}


def connect() -> grpc.Channel:
    address = os.environ.get("SUBGATE_SERVER") or "127.0.0.1:50051"
    # Detects a half-open connection.
    options = [("grpc.keepalive_time_ms", 30_000), ("grpc.http2.max_pings_without_data", 0)]
    if ca := os.environ.get("SUBGATE_TLS_CA"):
        tls = grpc.ssl_channel_credentials(Path(ca).read_bytes())
        return grpc.secure_channel(address, tls, options)
    return grpc.insecure_channel(address, options)


def describe(error: grpc.RpcError) -> str:
    """Formats the error reason, or the status code if there is none, and the message."""
    trailers = {item.key: item.value for item in error.trailing_metadata() or ()}
    return f"{trailers.get('subgate-reason', error.code().name)!s}: {error.details()}"


def run(main: Callable[[PubSubServiceStub], None]) -> None:
    """Calls `main` with a stub, and exits with a message if a call fails."""
    with connect() as channel:
        try:
            main(PubSubServiceStub(channel))
        except grpc.RpcError as error:
            sys.exit(describe(error))
        except KeyboardInterrupt:
            pass


def subscribe(
    stub: PubSubServiceStub,
    request: pb.SubscribeRequest,
    handle: Callable[[Sequence[pb.Message]], None],
) -> None:
    """Passes each batch to `handle`. Resubscribes if the stream or a call in `handle` fails."""
    delay = 0.1
    while True:
        stream = stub.Subscribe(request, metadata=METADATA)
        try:
            for response in stream:
                if response.messages:
                    handle(response.messages)
                elif response.notice.kind == pb.Notice.KIND_SUBSCRIBED:
                    print("subscribed", file=sys.stderr)
                    delay = 0.1
        except grpc.RpcError as error:
            if error.code() in PERMANENT_ERRORS:
                raise
            print(f"subscribing again after {describe(error)}", file=sys.stderr)
        finally:
            stream.cancel()
        time.sleep(delay * random.uniform(0.5, 1))
        delay = min(2 * delay, 5)

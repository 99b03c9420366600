"""Clients that load a server."""

import concurrent.futures
import contextlib
import itertools
import os
import signal
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import grpc
from calls import Stream, Subscription
from programs import TIMEOUT, Process
from stubs import pb, pb_grpc

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def create_stub(server):
    return pb_grpc.PubSubServiceStub(server.connect())


@contextlib.contextmanager
def start_stopped_subscribers(server, subjects):
    """A process that has subscribed to each subject, and is then stopped."""
    script = Path(__file__).with_name("subscribers.py")
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = Process([sys.executable, script, server.address, *subjects], env)
    try:
        process.stdout.wait_for("ready")
        process.popen.send_signal(signal.SIGSTOP)
        yield
    finally:
        process.kill()


def run_in_background(function, *args):
    """Returns a future. The thread does not keep a failed run from ending."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def count_at_interval(interval, stop):
    """Counts from 0, pausing before each number, until the event `stop` is set."""
    return itertools.takewhile(lambda _: not stop.wait(interval), itertools.count())


def encode_batch(messages):
    return pb.PublishStreamRequest(messages=messages, tag=1).SerializeToString()


def flood(channel, batches):
    """Streams encoded batches as fast as the server reads them, and yields their results."""
    method = channel.stream_stream(
        "/subgate.v1.PubSubService/PublishStream",
        response_deserializer=pb.PublishStreamResponse.FromString,
    )
    call = method(iter(batches), timeout=10 * TIMEOUT)
    return (result for response in call for result in response.results)


class CanaryClient:
    """A healthy publisher and subscriber, on a subject and connections of their own."""

    def __init__(self, server):
        self._stop = threading.Event()
        request = pb.SubscribeRequest(subjects=["healthy"])
        self._call = create_stub(server).Subscribe(request)
        next(self._call)
        self._received = run_in_background(self._receive)
        self._sent = run_in_background(self._send, create_stub(server))

    def _send(self, stub):
        def batches():
            for number in count_at_interval(0.01, self._stop):
                data = struct.pack("qd", number, time.monotonic())
                yield pb.PublishStreamRequest(
                    messages=[{"subject": "healthy", "data": data}], tag=1
                )
            yield pb.PublishStreamRequest(messages=[{"subject": "healthy"}])

        results = [item for response in stub.PublishStream(batches()) for item in response.results]
        assert not [result.error for result in results if result.HasField("error")]
        return len(results)

    def _receive(self):
        delays = []
        for message in (message for response in self._call for message in response.messages):
            if not message.data:
                return delays
            number, sent_at = struct.unpack("qd", message.data)
            assert number == len(delays)
            delays.append(time.monotonic() - sent_at)
        raise AssertionError("the healthy subscriber's stream ended")

    def finish(self):
        """Checks that all arrived, in order. Returns each message's delay."""
        self._stop.set()
        sent, delays = self._sent.result(TIMEOUT), self._received.result(TIMEOUT)
        self._call.cancel()
        assert len(delays) == sent > 0
        return delays


def connect_and_reset(server, number):
    """Opens a connection and drops it, at a point of the handshake that depends on `number`."""
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), TIMEOUT) as connection:
        # A reset, which also leaves no port waiting to be reused.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        settings = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
        opening = (b"", PREFACE[:9], PREFACE + settings, b"GET / HTTP/1.1\r\n\r\n")[number % 4]
        with contextlib.suppress(ConnectionError):
            connection.sendall(opening)
            if opening.endswith(settings):
                connection.recv(100)


def start_and_cancel(stub, number):
    """Starts a call of a kind that depends on `number`, and cancels it."""
    message = pb.Message(subject="silent", data=bytes(100))
    match number % 6:
        case 0:
            call = Subscription(stub, f"churn.{number}.*").call
        case 1:
            call = stub.Subscribe(
                pb.SubscribeRequest(subjects=["churn.>"], queue_group=str(number))
            )
        case 2:
            call = Subscription(stub, "churn.kept", durable="churn").call
        case 3:
            call = stub.Request.future(pb.RequestRequest(message=message))
        case 4:
            stream = Stream(stub.RequestStream, "replies")
            requests = [{"message": message, "tag": 1}, {"message": {"subject": "no"}, "tag": 2}]
            stream.send(pb.RequestStreamRequest(requests=requests))
            next(stream)
            call = stream.call
        case _:
            stream = Stream(stub.PublishStream, "results")
            stream.send(pb.PublishStreamRequest(messages=[{"subject": f"churn.{number}.x"}]))
            call = stream.call
    call.cancel()


def drain_call(call):
    """Reads a subscription without replying, until it is cancelled."""
    with contextlib.suppress(grpc.RpcError):
        for _ in call:
            pass

"""Measures grpcio and nats-py, both on asyncio. ../language_rows.py describes the workload."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable

import grpc
import nats
from subgate.v1 import pubsub_pb2 as pb
from subgate.v1.pubsub_pb2_grpc import PubSubServiceStub

ADDRESS = os.environ["SUBGATE_SERVER"]
SUBJECT = "bench"
PADDING = bytes(120)
BATCH_SIZE = 256
WINDOW = 64

Send = Callable[[list[bytes]], Awaitable[None]]


class MessageCounter:
    def __init__(self) -> None:
        self.sent = 0
        self.received = 0
        self.window = asyncio.Semaphore(WINDOW)

    def receive(self, data: bytes) -> None:
        if data != self.received.to_bytes(8) + PADDING:
            sys.exit(f"message {self.received} is missing or corrupt")
        self.received += 1
        if self.received % BATCH_SIZE == 0:
            self.window.release()

    async def measure_rate(self, send: Send, seconds: float) -> float:
        initial_count, start = self.sent, time.monotonic()
        while time.monotonic() - start < seconds:
            await self.window.acquire()
            await send([n.to_bytes(8) + PADDING for n in range(self.sent, self.sent + BATCH_SIZE)])
            self.sent += BATCH_SIZE
        for _ in range(WINDOW):
            await self.window.acquire()
        self.window = asyncio.Semaphore(WINDOW)
        return (self.sent - initial_count) / (time.monotonic() - start)


async def print_rate(counter: MessageCounter, send: Send) -> None:
    await counter.measure_rate(send, float(sys.argv[2]))
    print(await counter.measure_rate(send, float(sys.argv[3])))


async def run_subgate(counter: MessageCounter) -> None:
    channel_options = [("grpc.use_local_subchannel_pool", 1)]
    async with (
        grpc.aio.insecure_channel(ADDRESS, channel_options) as subscriber,
        grpc.aio.insecure_channel(ADDRESS, channel_options) as publisher,
        asyncio.TaskGroup() as tasks,
    ):
        incoming = PubSubServiceStub(subscriber).Subscribe(pb.SubscribeRequest(subjects=[SUBJECT]))
        await incoming.read()
        outgoing = PubSubServiceStub(publisher).PublishStream()

        async def receive() -> None:
            while True:
                for message in (await incoming.read()).messages:
                    counter.receive(message.data)

        async def send(payloads: list[bytes]) -> None:
            batch = pb.PublishStreamRequest()
            add = batch.messages.add  # Far faster than a list of pb.Message, which is copied.
            for data in payloads:
                add(subject=SUBJECT, data=data)
            await outgoing.write(batch)

        receiver_task = tasks.create_task(receive())
        await print_rate(counter, send)
        receiver_task.cancel()


async def run_nats(counter: MessageCounter) -> None:
    async def receive(message: nats.aio.msg.Msg) -> None:
        counter.receive(message.data)

    async with await nats.connect(ADDRESS) as subscriber, await nats.connect(ADDRESS) as publisher:
        await subscriber.subscribe(SUBJECT, cb=receive)
        await subscriber.flush()

        async def send(payloads: list[bytes]) -> None:
            for data in payloads:
                await publisher.publish(SUBJECT, data)

        await print_rate(counter, send)


asyncio.run({"subgate": run_subgate, "nats": run_nats}[sys.argv[1]](MessageCounter()))

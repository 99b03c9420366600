"""A steady mix of all kinds of traffic, under which memory and descriptors must stay flat.

SOAK_MINUTES sets the length. The load is paced, so it leaves the machine nearly idle.
"""

import collections
import os
import statistics
import threading
import time

from calls import Subscription, publish_messages
from capped_server import MIB, CappedServer
from programs import TIMEOUT, wait_until
from stubs import pb, pb_grpc
from traffic import (
    CanaryClient,
    connect_and_reset,
    count_at_interval,
    create_stub,
    drain_call,
    run_in_background,
    start_and_cancel,
)

MINUTES = float(os.environ.get("SOAK_MINUTES", 20))
BATCH = 50


class MixedWorkload:
    """Each method that is named in PACED is called at that interval, with a rising number."""

    PACED = (("fan_out", 0.1), ("request", 0.05), ("store", 0.1), ("churn", 0.1))

    def __init__(self, server):
        self.server = server
        self.stub = create_stub(server)
        self.done = collections.Counter()
        self.acknowledged = 0
        self.readers = [
            self._read(self._count, subjects=["live.>"]),
            self._read(self._count, subjects=["live.*.x"], queue_group="group"),
            self._read(self._count, subjects=["live.*.x"], queue_group="group"),
            self._read(self._reply, subjects=["ask"]),
            self._read(self._consume, subjects=["orders.>"], durable="orders"),
            self._read(drain_call, subjects=["silent"]),
        ]
        self._counted = []

    def _read(self, handle, **request):
        call = create_stub(self.server).Subscribe(pb.SubscribeRequest(**request))
        next(call)
        return run_in_background(handle, call)

    def _count(self, call):
        for response in call:
            self._counted.append(len(response.messages))

    def _reply(self, call):
        for response in call:
            replies = [pb.Message(subject=m.reply_to, data=m.data) for m in response.messages]
            publish_messages(self.stub, *replies)

    def _consume(self, call):
        for response in call:
            request = pb.AckRequest()
            for message in response.messages:
                if message.delivery_attempt == 1 and message.sequence % 100 == 0:
                    request.changes.add(ack_id=message.ack_id, action="ACTION_NACK")
                else:
                    request.ack_ids.append(message.ack_id)
            assert not self.stub.Ack(request, timeout=TIMEOUT).failures
            self.acknowledged += len(request.ack_ids)

    def fan_out(self, number):
        subjects = (f"live.{number}-{i}.x" for i in range(BATCH))
        publish_messages(
            self.stub, *(pb.Message(subject=subject, data=bytes(200)) for subject in subjects)
        )

    def request(self, number):
        request = pb.RequestRequest(message={"subject": "ask", "data": b"%d" % number})
        assert self.stub.Request(request, timeout=TIMEOUT).message.data == b"%d" % number

    def store(self, number):
        # The last repeats the first's id.
        ids = [f"{number}-{i % BATCH}" for i in range(BATCH + 1)]
        messages = (pb.Message(subject="orders.eu", data=bytes(200), id=i, key=i) for i in ids)
        results = publish_messages(self.stub, *messages, require=pb.REQUIREMENT_STORAGE)
        assert [result.duplicate for result in results] == [False] * BATCH + [True]

    def churn(self, number):
        connect_and_reset(self.server, number)
        start_and_cancel(self.stub, number)
        if number % 10 == 0:
            with self.server.connect() as channel:
                Subscription(pb_grpc.PubSubServiceStub(channel), "churn.>")

    def pace(self, name, interval, stop):
        for number in count_at_interval(interval, stop):
            getattr(self, name)(number)
            self.done[name] += 1

    def has_received_all(self):
        for reader in self.readers:
            assert not reader.done(), reader.exception()
        live, stored = (BATCH * self.done[name] for name in ("fan_out", "store"))
        return (sum(self._counted), self.acknowledged) == (2 * live, stored)


def test_memory_and_descriptors_stay_flat(tmp_path):
    server = CappedServer(tmp_path).start()
    try:
        canary, workload, stop = CanaryClient(server), MixedWorkload(server), threading.Event()
        loads = [run_in_background(workload.pace, *paced, stop) for paced in MixedWorkload.PACED]
        quarters = []
        for _ in range(4):
            samples, end = [], time.monotonic() + 15 * MINUTES
            while time.monotonic() < end and not any(load.done() for load in loads):
                samples.append((server.get_resident_bytes() / MIB, server.count_descriptors()))
                time.sleep(1)
            for load in loads:
                assert not load.done(), load.exception()
            quarters.append([statistics.median(series) for series in zip(*samples, strict=True)])
            print("\nmedian RSS {:.1f} MiB, descriptors {:.0f}".format(*quarters[-1]), flush=True)
        stop.set()
        for load in loads:
            load.result(TIMEOUT)
        wait_until(workload.has_received_all)
        print(dict(workload.done), len(canary.finish()), "single messages")
        print(f"peak RSS {server.get_peak_resident_bytes() / MIB:.1f} MiB,", end=" ")
        print(f"{server.get_metric('process_cpu_seconds_total'):.0f} s of CPU")
        # The duplicate window and the caches fill during the first quarter.
        (memory, descriptors), (last_memory, last_descriptors) = quarters[1], quarters[3]
        assert last_memory < memory + 4
        assert last_descriptors <= descriptors + 4
    finally:
        server.stop()

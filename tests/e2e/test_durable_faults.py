"""Confirmed publishes and acks survive SIGKILL and write failures."""

import concurrent.futures
import contextlib
import itertools
import os
import random
import resource
import signal
import threading

import grpc
from calls import Subscription, expect_rpc_error, publish, publish_messages
from programs import TIMEOUT, run_program, wait_until
from stubs import admin_pb, pb

# `scripts/release-check crash` runs 200.
ROUND_COUNT = int(os.environ.get("CRASH_ROUNDS", "6"))
DURABLE_NAMES = ["first", "second"]


class CanaryClient:
    """Records what the server has confirmed, and checks later deliveries against that."""

    def __init__(self):
        self.id_counter = itertools.count()
        self.published = set()
        self.unconfirmed = []  # Batches to retry, with the same ids.
        self.sequences = {}
        self.delivered = {name: set() for name in DURABLE_NAMES}
        self.acked = {name: set() for name in DURABLE_NAMES}
        self.confirmations = threading.Semaphore(0)

    def publish(self, stub, size):
        try:
            batch = self.unconfirmed.pop()
        except IndexError:
            ids = [str(next(self.id_counter)) for _ in range(size)]
            batch = [pb.Message(subject="a", id=id, data=id.encode() * 20) for id in ids]
        try:
            publish_messages(stub, *batch)
        except grpc.RpcError:
            self.unconfirmed.append(batch)
            raise
        self.published.update(message.id for message in batch)
        self.confirmations.release()

    def receive(self, stub, name, subscription):
        messages = next(subscription.call).messages
        ids = {message.id for message in messages}
        assert not ids & self.acked[name], "redelivered after a confirmed ack"
        for message in messages:
            assert message.data == message.id.encode() * 20
            first = self.sequences.setdefault(message.id, message.sequence)
            assert first == message.sequence, "a retried publish was stored twice"
        self.delivered[name] |= ids
        request = pb.AckRequest(ack_ids=[message.ack_id for message in messages])
        assert not stub.Ack(request, timeout=TIMEOUT).failures
        self.acked[name] |= ids


def repeat_until_rpc_error(step, *args):
    with contextlib.suppress(grpc.RpcError):
        while True:
            step(*args)


def test_sigkill_loses_no_confirmed_publish_or_ack(start_server):
    server = start_server("--duplicate-window=1h")
    for name in DURABLE_NAMES:
        config = admin_pb.DurableConfig(name=name, subjects=["a"], max_attempts=1000)
        server.admin.CreateDurable(admin_pb.CreateDurableRequest(config=config))
    canary, generator = CanaryClient(), random.Random(1)

    for _ in range(ROUND_COUNT):
        stub = server.pubsub
        canary.confirmations = threading.Semaphore(0)
        consumers = [(name, Subscription(stub, durable=name)) for name in [*DURABLE_NAMES, "first"]]
        with concurrent.futures.ThreadPoolExecutor(6) as pool:
            jobs = [
                pool.submit(repeat_until_rpc_error, canary.receive, stub, *consumer)
                for consumer in consumers
            ]
            jobs += [
                pool.submit(repeat_until_rpc_error, canary.publish, stub, n) for n in [1, 7, 100]
            ]
            try:
                for _ in range(generator.randrange(150)):
                    assert canary.confirmations.acquire(timeout=TIMEOUT)
            finally:
                server.process.kill()
        for job in jobs:
            job.result()
        server.restart(kill=True)

    for name in DURABLE_NAMES:
        subscription = Subscription(server.pubsub, durable=name)
        request = admin_pb.GetDurableRequest(name=name)
        while server.admin.GetDurable(request).durable.backlog_count:
            canary.receive(server.pubsub, name, subscription)
        assert canary.published <= canary.delivered[name]
    assert canary.published
    print(f"{ROUND_COUNT} kills, {len(canary.published)} confirmed messages")


def test_write_failure_rejects_only_stored_publishes(server):
    # A limit on file size fails writes like a full disk, provided that SIGXFSZ is ignored.
    server.stop()
    server.start(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))

    def set_file_size_limit(size):
        resource.prlimit(
            server.process.popen.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    consumer = Subscription(server.pubsub, "stored", durable="d", max_in_flight=10)
    live = Subscription(server.pubsub, "live")
    publish(server.pubsub, "stored", b"before")
    set_file_size_limit(1)
    retried = pb.Message(subject="stored", id="1", data=b"retried")
    with expect_rpc_error("UNAVAILABLE", "STORAGE_FAILED", str(server.data_dir), "File too large"):
        publish_messages(server.pubsub, retried)
    publish(server.pubsub, "live", b"unaffected")
    assert next(live).data == b"unaffected"

    set_file_size_limit(resource.RLIM_INFINITY)
    wait_until(lambda: server.get_metric("subgate_store_writable"))
    assert not publish_messages(server.pubsub, retried)[0].duplicate
    assert consumer.read_payloads_until(b"retried") == [b"before"]


def test_second_server_reports_that_the_store_is_in_use(server):
    listeners = [f"--{name}-listen=127.0.0.1:0" for name in server.LISTENERS]
    result = run_program("subgate-server", f"--data-dir={server.data_dir}", *listeners)
    assert result.returncode != 0
    assert f"{server.data_dir} is in use by another server" in result.stderr

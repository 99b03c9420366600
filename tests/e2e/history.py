"""A load generator that publishes and consumes through faults, and a checker of its history."""

import collections
import contextlib
import itertools
import threading
import time

import grpc
from stubs import pb

# The patterns overlap. The second durable stores only the messages of publisher 0.
DURABLES = {"all": "load.>", "some": "load.0"}
PUBLISHER_COUNT = 3
CONSUMERS_PER_DURABLE = 2
BATCH_SIZE = 20
KEY_COUNT = 20
RPC_TIMEOUT = 2  # Seconds, after which a client retries.


class History:
    """What the clients observed. A message is identified by (publisher, number)."""

    def __init__(self):
        self.sent = set()
        self.confirmed = set()
        # The (message, sequence) pairs of each durable, in delivery order.
        self.deliveries = {name: [] for name in DURABLES}
        # The times of each publisher's confirmed publishes and each durable's confirmed acks.
        self.progress_times = collections.defaultdict(list)

    def find_violations(self):
        violations = []
        for name, deliveries in self.deliveries.items():
            matching = {message for message in self.sent if name == "all" or message[0] == 0}
            delivered = {message for message, _ in deliveries}
            lost = (self.confirmed & matching) - delivered
            violations += [f"{name} lost {message}" for message in lost]
            violations += [f"{name} delivered unsent {message}" for message in delivered - matching]
            sequences, latest_by_key = {}, {}
            for message, sequence in deliveries:
                publisher, number = message
                key = publisher, number % KEY_COUNT
                latest = latest_by_key.get(key, message)
                if message not in sequences and message < latest:
                    violations.append(f"{name} delivered {message} after {latest}")
                first_sequence = sequences.setdefault(message, sequence)
                if first_sequence != sequence:
                    violations.append(f"{name} stored {message} twice")
                latest_by_key[key] = max(message, latest)
        return violations

    def count_redeliveries(self):
        return sum(len(pairs) - len(set(pairs)) for pairs in self.deliveries.values())

    def has_progressed_since(self, start):
        """Whether every publisher and every durable has made progress after `start`."""
        all_times = list(self.progress_times.values())
        expected_count = PUBLISHER_COUNT + len(DURABLES)
        return len(all_times) == expected_count and all(times[-1] > start for times in all_times)

    def get_longest_stall(self, start, end):
        """The longest time in seconds in which any one publisher or durable made no progress."""
        timelines = (
            [start, *[instant for instant in times if start < instant < end], end]
            for times in self.progress_times.values()
        )
        return max(
            after - before for times in timelines for before, after in itertools.pairwise(times)
        )


class LoadGenerator:
    """Publisher and consumer threads that share one stub and retry every failed call."""

    def __init__(self, stub):
        self.history = History()
        self.error_counts = collections.Counter()
        self._stub = stub
        self._is_publishing = True
        self._is_consuming = True
        self._subscribe_calls = []
        self._publishers = [
            self._start_thread(self._run_publisher, index) for index in range(PUBLISHER_COUNT)
        ]
        self._consumers = [
            self._start_thread(self._run_consumer, name)
            for name in list(DURABLES) * CONSUMERS_PER_DURABLE
        ]

    def _start_thread(self, target, argument):
        thread = threading.Thread(target=target, args=[argument], daemon=True)
        thread.start()
        return thread

    @contextlib.contextmanager
    def _back_off_on_error(self):
        try:
            yield
        except grpc.RpcError as error:
            self.error_counts[error.code().name] += 1
            time.sleep(0.05)

    def _run_publisher(self, publisher):
        next_number = 0
        while self._is_publishing:
            batch = [(publisher, number) for number in range(next_number, next_number + BATCH_SIZE)]
            messages = [
                pb.Message(
                    subject=f"load.{publisher}",
                    id=str(number),
                    key=f"{publisher}.{number % KEY_COUNT}",
                    data=b"%d %200d" % (publisher, number),
                )
                for _, number in batch
            ]
            self.history.sent.update(batch)
            with self._back_off_on_error():
                self._stub.Publish(pb.PublishRequest(messages=messages), timeout=RPC_TIMEOUT)
                self.history.confirmed.update(batch)
                self.history.progress_times[publisher].append(time.monotonic())
                next_number += BATCH_SIZE
                time.sleep(0.02)

    def _run_consumer(self, name):
        while self._is_consuming:
            with self._back_off_on_error():
                call = self._stub.Subscribe(pb.SubscribeRequest(durable=name, max_in_flight=100))
                self._subscribe_calls.append(call)
                if not self._is_consuming:
                    call.cancel()
                for response in call:
                    if response.notice.kind == pb.Notice.KIND_DRAINING:
                        call.cancel()
                    self._record_and_ack(name, response.messages)

    def _record_and_ack(self, name, messages):
        for message in messages:
            identity = tuple(map(int, message.data.split()))
            self.history.deliveries[name].append((identity, message.sequence))
        request = pb.AckRequest(ack_ids=[message.ack_id for message in messages])
        while messages and self._is_consuming:
            with self._back_off_on_error():
                self._stub.Ack(request, timeout=RPC_TIMEOUT)
                self.history.progress_times[name].append(time.monotonic())
                return

    def stop_publishing(self):
        self._is_publishing = False
        for thread in self._publishers:
            thread.join()

    def close(self):
        self.stop_publishing()
        self._is_consuming = False
        for call in self._subscribe_calls:
            call.cancel()
        for thread in self._consumers:
            thread.join()

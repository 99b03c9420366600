"""Real Redis and Kafka servers on loopback, and helpers that configure and inspect bridges."""

import contextlib
import itertools
import subprocess
from pathlib import Path

import kafka_node
import yaml
from calls import Subscription
from certificates import Authority
from external_programs import reserve_port, wait_for_port
from programs import TIMEOUT, Process, wait_until
from stubs import modules, pb

admin_pb = modules["admin_pb2"]
# Consumer properties that make a group remove a killed member after 3 s.
SHORT_SESSION = ["session.timeout.ms=3000", "heartbeat.interval.ms=200"]
# Broker settings that let a killed broker register again after 4 s.
HEARTBEAT_SETTINGS = ["broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=300"]
# A durable that stores all messages of make_source_route().
INBOUND_DURABLE = {"name": "inbound", "subjects": ["in.>"]}


def format_settings(*bridges, **other_settings):
    return yaml.safe_dump({"bridges": list(bridges), **other_settings})


def get_bridge(server):
    [bridge] = server.admin.GetStatus(admin_pb.GetStatusRequest(), timeout=TIMEOUT).bridges
    return bridge


def get_bridge_state(server):
    return admin_pb.Bridge.State.Name(get_bridge(server).state).removeprefix("STATE_")


def wait_for_bridge(server, state="UP"):
    """Waits until the only bridge is in `state`, and returns `server`."""
    wait_until(lambda: get_bridge_state(server) == state)
    return server


def get_failed_count(server, reason):
    return server.get_metric("subgate_bridge_failed_messages_total", reason=reason)


def get_durable(server, name):
    return server.admin.GetDurable(admin_pb.GetDurableRequest(name=name), timeout=TIMEOUT).durable


def list_dead_letters(server, durable):
    request = admin_pb.ListDeadLettersRequest(durable=durable)
    return server.admin.ListDeadLetters(request, timeout=TIMEOUT).dead_letters


def make_sink_route(topic, subject="out.>"):
    return {"topic": topic, "subject": subject, "direction": "out"}


def make_source_route(topic, subject="in.all", **options):
    return {"topic": topic, "subject": subject, "direction": "in", "group": topic} | options


def format_kafka_settings(kafka, *routes, **other_settings):
    bridge = {"kafka": kafka.address, "properties": SHORT_SESSION, "routes": list(routes)}
    return format_settings(bridge, **other_settings)


def consume_durable(server):
    """Yields the messages of INBOUND_DURABLE, and acknowledges them."""
    subscription = Subscription(server.pubsub, durable="inbound", max_in_flight=10_000)
    for response in subscription.call:
        ack_ids = [message.ack_id for message in response.messages]
        if ack_ids:
            server.pubsub.Ack(pb.AckRequest(ack_ids=ack_ids), timeout=TIMEOUT)
        yield from response.messages


def read_payloads(messages, count):
    return [message.data for message in itertools.islice(messages, count)]


class Redis:
    """redis-server with `flags`. With `tls_flags`, it has a TLS port too. Restarts keep both."""

    def __init__(self, directory, *flags, tls_flags=()):
        self._cleanup = contextlib.ExitStack()
        self.port, self.tls_port = (self._cleanup.enter_context(reserve_port()) for _ in "ab")
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        self._command += ["--dir", directory, *flags]
        if tls_flags:
            self._command += ["--tls-port", self.tls_port, *tls_flags]

    def start(self):
        self.process = Process(self._command)
        self._cleanup.callback(self.process.kill)
        wait_for_port(self.process, self.port)
        return self

    def connect(self, **options):
        import redis

        client = redis.Redis("127.0.0.1", self.port, socket_timeout=TIMEOUT, **options)
        return self._cleanup.enter_context(client)

    def subscribe(self, pattern, **options):
        """Waits for the confirmation, and returns an iterator of (channel, payload)."""
        subscriber = self._cleanup.enter_context(self.connect(**options).pubsub())
        subscriber.psubscribe(pattern)
        events = iter(lambda: subscriber.get_message(timeout=TIMEOUT), None)
        assert next(events)["type"] == "psubscribe"
        return ((event["channel"].decode(), event["data"]) for event in events)

    def start_node_client(self, spawn, channel):
        """Starts a node-redis chat program, which publishes each input line on `channel`."""
        script = Path(__file__).parent / "peers/node_chat.js"
        env = {"NODE_PATH": str(kafka_node.CACHE / "node-redis/node_modules")}
        process = spawn(["node", script, self.url, channel], env, stdin=subprocess.PIPE)
        process.stderr.wait_for("^listening")
        return process

    def close(self):
        self._cleanup.close()


class Kafka:
    """One broker, at `address` without security and at `secure_address` with TLS and SASL."""

    USER, PASSWORD = "gateway", "hush-kafka"

    def __init__(self, directory):
        import confluent_kafka.admin

        self._library = confluent_kafka
        self._cleanup = contextlib.ExitStack()
        self._topic_numbers = itertools.count()
        names = "PLAINTEXT", "SASL_SSL", "CONTROLLER"
        ports = {name: self._cleanup.enter_context(reserve_port()) for name in names}
        self.address, self.secure_address = (f"127.0.0.1:{ports[name]}" for name in names[:2])
        self._controller_port = ports["CONTROLLER"]
        self.authority = Authority(directory)
        keystore = directory / "keystore.pem"
        keystore.write_text("".join(p.read_text() for p in self.authority.issue_for_server()))
        login = "listener.name.sasl_ssl.{}.sasl.jaas.config=org.apache.kafka.common.security.{};"
        self._command = kafka_node.prepare_node(
            directory,
            ports,
            [
                "auto.create.topics.enable=false",
                "group.min.session.timeout.ms=1000",
                *HEARTBEAT_SETTINGS,
                "ssl.keystore.type=PEM",
                f"ssl.keystore.location={keystore}",
                "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
                login.format(
                    "plain", f'plain.PlainLoginModule required user_{self.USER}="{self.PASSWORD}"'
                ),
                login.format("scram-sha-512", "scram.ScramLoginModule required"),
            ],
            format_flags=[f"--add-scram=SCRAM-SHA-512=[name={self.USER},password={self.PASSWORD}]"],
        )
        self._client_properties = {"bootstrap.servers": self.address, "log_level": 0}

    def start(self):
        self.process = self._start_node(self._command)
        return self

    def start_second_broker(self, directory):
        """Adds a broker with id 2 to the cluster, and returns its Process."""
        ports = {"PLAINTEXT": self._cleanup.enter_context(reserve_port())}
        command = kafka_node.prepare_node(
            directory, ports, HEARTBEAT_SETTINGS, controller_port=self._controller_port
        )
        return self._start_node(command)

    def _start_node(self, command):
        process = Process(command)
        self._cleanup.callback(process.kill)
        process.stderr.wait_for(kafka_node.STARTED)
        return process

    def create_admin_client(self):
        return self._library.admin.AdminClient(self._client_properties)

    def generate_topic_name(self):
        return f"t{next(self._topic_numbers)}"

    def create_topic(self, name=None, partitions=1, broker_id=1, **config):
        """Returns the topic's name. Each `_` in a keyword of `config` becomes a `.`."""
        name = name or self.generate_topic_name()
        config = {key.replace("_", "."): value for key, value in config.items()}
        admin = self.create_admin_client()
        topic = self._library.admin.NewTopic(
            name, partitions, replica_assignment=[[broker_id]] * partitions, config=config
        )
        admin.create_topics([topic])[name].result(TIMEOUT)
        wait_until(lambda: admin.list_topics(name, TIMEOUT).topics[name].partitions)
        return name

    def delete_topic(self, name):
        admin = self.create_admin_client()
        admin.delete_topics([name])[name].result(TIMEOUT)
        wait_until(lambda: name not in admin.list_topics(timeout=TIMEOUT).topics)

    def delete_group(self, group):
        """Removes the group's offsets, as their expiry does. Waits until the group is empty."""
        admin = self.create_admin_client()
        wait_until(lambda: not admin.delete_consumer_groups([group])[group].exception(TIMEOUT))

    def set_topic_config(self, topic, name, value):
        library = self._library.admin
        entry = library.ConfigEntry(
            name, str(value), incremental_operation=library.AlterConfigOpType.SET
        )
        resource = library.ConfigResource("topic", topic, incremental_configs=[entry])
        admin = self.create_admin_client()
        admin.incremental_alter_configs([resource])[resource].result(TIMEOUT)

    def create_producer(self, properties):
        return self._library.Producer(self._client_properties | properties)

    def produce(self, topic, *records):
        """Each record is a value, or Producer.produce()'s keywords. Waits for all acks."""
        producer = self.create_producer({"enable.idempotence": True, "message.max.bytes": 10**7})
        errors = []
        for record in records:
            fields = record if isinstance(record, dict) else {"value": record}
            producer.produce(topic, on_delivery=lambda error, _: errors.append(error), **fields)
        producer.flush(TIMEOUT)
        assert errors == [None] * len(records)

    def _open_consumer(self, group):
        properties = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        return contextlib.closing(self._library.Consumer(self._client_properties | properties))

    def read_records(self, topic, partitions=1):
        """Returns all records that the topic contains now."""
        records = []
        with self._open_consumer("reader") as consumer:
            starts = [self._library.TopicPartition(topic, i, 0) for i in range(partitions)]
            count = sum(consumer.get_watermark_offsets(start, TIMEOUT)[1] for start in starts)
            consumer.assign(starts)
            while len(records) < count:
                batch = consumer.consume(count - len(records), TIMEOUT)
                assert batch
                records += batch
        assert not any(record.error() for record in records)
        return records

    def get_committed_offset(self, group, topic):
        """Returns the group's offset in partition 0, which is negative if it has none."""
        with self._open_consumer(group) as consumer:
            return consumer.committed([self._library.TopicPartition(topic, 0)], TIMEOUT)[0].offset

    def close(self):
        self._cleanup.close()

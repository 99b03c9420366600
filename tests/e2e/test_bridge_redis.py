"""The bridge to Redis, on a real redis-server, with node-redis and redis-py as its clients."""

import contextlib
import itertools
import json
import re
import signal

import pytest
from bridging import (
    Redis,
    format_settings,
    get_bridge,
    get_bridge_state,
    get_durable,
    get_failed_count,
    wait_for_bridge,
)
from calls import Subscription, publish
from certificates import Authority
from programs import Cli, wait_until
from stubs import pb
from web import subscribe

pytestmark = pytest.mark.external

CHAT = {"channel": "chat", "subject": "chat", "direction": "both"}


@pytest.fixture
def start_redis(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda *flags, **options: cleanup.enter_context(
            contextlib.closing(Redis(tmp_path, *flags, **options))
        ).start()


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def start_bridge(start_server, redis):
    """start_bridge(*routes, **other_settings) returns a gateway whose bridge to `redis` is up."""
    return lambda *routes, **other_settings: wait_for_bridge(
        start_server(
            config=format_settings({"redis": redis.url, "routes": list(routes)}, **other_settings)
        )
    )


def write_lines(node, *lines):
    node.popen.stdin.write("".join(f"{line}\n" for line in lines).encode())
    node.popen.stdin.flush()


def encode_chat_message(number, text):
    return json.dumps({"id": number, "text": text}, separators=(",", ":")).encode()


def read_until(items, last):
    return list(itertools.takewhile(lambda item: item != last, items))


def wait_for_gap(subscription):
    while (response := next(subscription.call)).notice.kind != pb.Notice.KIND_GAP:
        assert not response.messages


def test_node_client_exchanges_messages_with_grpc_and_websub(start_bridge, redis, spawn, web):
    server = start_bridge(CHAT)
    subscribe(server, "chat", web.url)
    subscription = Subscription(server.pubsub, "chat")
    node = redis.start_node_client(spawn, "chat")
    write_lines(node, "hello")
    assert next(subscription).data == encode_chat_message(1, "hello")
    # The first payload equals the one from Redis, and the other two equal each other.
    publish(server.pubsub, "chat", encode_chat_message(1, "hello"), b"hi", b"hi")
    node.stdout.wait_for("hi\nhi\n")
    write_lines(node, "bye")

    expected = [encode_chat_message(1, "hello"), encode_chat_message(1, "hello"), b"hi", b"hi"]
    assert subscription.read_payloads_until(encode_chat_message(2, "bye")) == expected[1:]
    assert web.read_payloads_until(encode_chat_message(2, "bye")) == expected
    publish(server.pubsub, "chat", b"end")
    node.stdout.wait_for("^end")
    assert node.stdout.text.encode().split() == [*expected, encode_chat_message(2, "bye"), b"end"]
    wait_until(lambda: (get_bridge(server).in_count, get_bridge(server).out_count) == (2, 4))


def test_concurrent_equal_payloads_each_arrive_once(start_bridge, redis):
    server = start_bridge(CHAT, {"channel": "*", "subject": ">"})
    subscription, redis_messages = Subscription(server.pubsub, "chat"), redis.subscribe("chat")
    client = redis.connect()
    for _ in range(20):
        request = pb.PublishRequest(messages=[pb.Message(subject="chat", data=b"same")] * 200)
        call = server.pubsub.Publish.future(request)
        pipeline = client.pipeline(transaction=False)
        for _ in range(200):
            pipeline.publish("chat", b"same")
        pipeline.execute()
        call.result()
    wait_until(lambda: get_bridge(server).out_count >= 4000)
    client.publish("chat", b"end")
    assert len(subscription.read_payloads_until(b"end")) == 8000
    publish(server.pubsub, "chat", b"last")
    assert len(read_until(redis_messages, ("chat", b"last"))) == 8001


def test_names_map_in_both_directions_and_payloads_are_unchanged(start_bridge, redis):
    server = start_bridge(
        {"channel": "confirm:*", "subject": "confirm.*"},
        {"channel": "app:*", "subject": "apps.>"},
        {"channel": "room-*-user-*", "subject": "room.*.*"},
    )
    subscription, redis_messages, client = (
        Subscription(server.pubsub, ">"),
        redis.subscribe("*"),
        redis.connect(),
    )
    names = {"confirm:42": "confirm.42", "app:a:ü": "apps.a.ü", "room-1-user-2": "room.1.2"}
    for (channel, subject), payload in itertools.product(
        names.items(), [b"", bytes(range(256)) * 999]
    ):
        client.publish(channel, payload)
        message = next(subscription)
        publish(server.pubsub, subject, payload)
        assert (
            (message.subject, message.data)
            == (subject, payload)
            == (next(subscription).subject, payload)
        )
        assert [next(redis_messages), next(redis_messages)] == [(channel, payload)] * 2


def test_one_way_route_does_not_forward_in_reverse(start_bridge, redis):
    server = start_bridge(
        {"channel": "log:*", "subject": "logs", "direction": "in"},
        {"channel": "all", "subject": "news.>", "direction": "out"},
    )
    subscription, redis_messages, client = (
        Subscription(server.pubsub, ">"),
        redis.subscribe("*"),
        redis.connect(),
    )
    publish(server.pubsub, "logs", b"stays here")
    publish(server.pubsub, "news.a.b", b"out")
    assert next(redis_messages) == ("all", b"out")
    client.publish("all", b"stays there")
    client.publish(b"log:any thing\xff", b"in")
    assert subscription.read_payloads_until(b"in") == [b"stays here", b"out"]


def test_unforwardable_messages_are_counted_logged_and_skipped(start_bridge, redis):
    routes = {"channel": "c:*", "subject": "c.*"}, {"channel": "x:*", "subject": ">"}
    server = start_bridge(*routes, max_message_size="1KiB")
    subscription, client = Subscription(server.pubsub, ">"), redis.connect()
    channels = ["c:", "c:a b", "c:a.b", "c:*", "c:\r\n", "x:a.b", "x:$SUBGATE:a", "x:_INBOX:a"]
    for channel in channels:
        client.publish(channel, b"lost")
    client.publish("c:big", bytes(2000))
    client.publish("c:ok", b"end")
    assert subscription.read_payloads_until(b"end") == []
    assert (get_failed_count(server, "unmapped"), get_failed_count(server, "too_large")) == (
        len(channels),
        1,
    )
    server.log.wait_for(r'cannot forward a message from the channel "c:a b": .*white space')
    server.log.wait_for(r'cannot forward a message for "c.big": .*--max-message-size')

    # Its channel would map back to a different subject, a.b.
    publish(server.pubsub, "a:b", b"lost")
    server.log.wait_for(r'cannot forward a message on "a:b": .*"x:a:b", which maps back to "a.b"')
    assert get_bridge(server).failed_count == len(channels) + 2


def test_flood_of_failures_is_counted_fully_but_logged_in_part(start_bridge, redis):
    server = start_bridge({"channel": "c:*", "subject": "c.*"})
    pipeline = redis.connect().pipeline()
    for _ in range(1000):
        pipeline.publish("c:not a token", b"")
    pipeline.execute()
    wait_until(lambda: get_failed_count(server, "unmapped") == 1000)
    server.stop()
    assert server.log.text.count("cannot forward") == 100


def test_duplicates_are_dropped_by_payload_or_by_field(start_bridge, redis):
    routes = [
        {"channel": "whole", "subject": "whole", "deduplicate": True},
        {"channel": "field", "subject": "field", "id_field": "id"},
        CHAT,
    ]
    server = start_bridge(*routes, durables=[{"name": "keep", "subjects": [">"]}])
    client = redis.connect()
    first, other_process = encode_chat_message(1, "a"), encode_chat_message(1, "b")
    without_id = [b"not json", b'{"a":{"id":1}}', b'{"id":null}']
    sent = {
        "whole": [b"a", b"b", b"a"],
        "field": [first, other_process, first, *without_id, *without_id],
        "chat": [b"a", b"a", b"end"],
    }
    for channel, payloads in sent.items():
        for payload in payloads:
            client.publish(channel, payload)
    messages = Subscription(server.pubsub, durable="keep", max_in_flight=100).read_messages(13)
    expected = [b"a", b"b", first, other_process, *without_id, *without_id, b"a", b"a", b"end"]
    assert [message.data for message in messages] == expected
    assert [message.id[:2] for message in messages[2:5]] == ["1/", "1/", ""]

    wait_for_bridge(server.restart(kill=True))
    client.publish("field", first)
    wait_until(lambda: server.get_metric("subgate_duplicate_messages_total") == 1)
    assert get_durable(server, "keep").backlog_count == 13


def test_full_durable_rejects_only_its_own_subject(start_bridge, redis):
    full = {"name": "full", "subjects": ["a"], "max_backlog": "1KiB"}
    server = start_bridge({"channel": "*", "subject": "*", "direction": "in"}, durables=[full])
    rejected, unaffected = Subscription(server.pubsub, "a"), Subscription(server.pubsub, "b")
    pipeline = redis.connect().pipeline()
    for number in range(10):
        pipeline.publish("a", bytes(2000)).publish("b", number)
    pipeline.execute()
    assert [int(message.data) for message in unaffected.read_messages(10)] == list(range(10))
    wait_for_gap(rejected)
    assert get_failed_count(server, "refused") == 10


def test_outage_is_reported_and_ends_with_gap_notice(start_bridge, redis, spawn):
    server = start_bridge(CHAT)
    subscription = Subscription(server.pubsub, "chat")
    redis.process.kill()
    wait_for_bridge(server, "DOWN")
    assert (server.get_metric("subgate_bridge_up"), server.get("/readyz")[0]) == (0, 200)
    assert re.search(f"redis +{redis.url} +down ", Cli(server, spawn)("status").stdout)
    publish(server.pubsub, "chat", b"meanwhile")
    assert next(subscription).data == b"meanwhile"
    wait_until(lambda: get_failed_count(server, "down") == 1)

    redis.start()
    wait_for_gap(subscription)
    redis.connect().publish("chat", b"back")
    assert next(subscription).data == b"back"
    server.log.wait_for("messages not forwarded to Redis: 1")
    wait_for_bridge(server)
    assert server.get_metric("subgate_bridge_outages_total") == 1


def test_unresponsive_server_is_detected(start_bridge, redis):
    server = start_bridge(CHAT)
    redis.process.popen.send_signal(signal.SIGSTOP)
    server.log.wait_for("is down.*has not responded")
    redis.process.popen.send_signal(signal.SIGCONT)
    wait_for_bridge(server)


def fail_over(primary, replica):
    """Makes `replica` replicate `primary`, and then swaps their roles with FAILOVER."""
    primary_client, replica_client = primary.connect(), replica.connect()
    primary_client.config_set("repl-diskless-sync-delay", 0)
    replica_client.replicaof("127.0.0.1", primary.port)
    wait_until(
        lambda: primary_client.info("replication").get("slave0", {}).get("state") == "online"
    )
    primary_client.execute_command("FAILOVER")
    wait_until(lambda: primary_client.info("replication").get("master_link_status") == "up")


def test_bridge_follows_failover_to_new_primary(start_bridge, redis, start_redis):
    server = start_bridge(CHAT)
    replica = start_redis()
    redis_messages = replica.subscribe("chat")
    fail_over(redis, replica)
    publish(server.pubsub, "chat", b"1", b"2", b"3")
    assert [next(redis_messages)[1] for _ in range(3)] == [b"1", b"2", b"3"]
    wait_until(lambda: get_bridge(server).out_count == 3)
    subscription = Subscription(server.pubsub, "chat")
    replica.connect().publish("chat", b"inbound")
    assert next(subscription).data == b"inbound"
    assert get_bridge(server).failed_count == 0


def test_bridge_is_down_on_replica_that_hides_its_primary(start_bridge, redis, start_redis):
    server = start_bridge(CHAT)
    redis.connect().execute_command("ACL", "SETUSER", "default", "-role")
    fail_over(redis, start_redis())
    publish(server.pubsub, "chat", b"1", b"2", b"3")
    assert "replica" in get_bridge(wait_for_bridge(server, "DOWN")).last_error
    wait_until(lambda: get_failed_count(server, "down") == 3)
    assert get_bridge(server).out_count == 0


def test_failed_snapshot_does_not_take_bridge_down(start_bridge, redis, tmp_path):
    server = start_bridge(CHAT)
    client, redis_messages = redis.connect(), redis.subscribe("chat")
    # Redis cannot replace a directory with its snapshot, and then answers PING with MISCONF.
    (tmp_path / "dump.rdb").mkdir()
    client.config_set("save", "3600 1")
    client.bgsave()
    wait_until(lambda: client.info("errorstats").get("errorstat_MISCONF", {}).get("count", 0) >= 2)
    assert server.get_metric("subgate_bridge_outages_total") == 0
    publish(wait_for_bridge(server.restart()).pubsub, "chat", b"outbound")
    assert next(redis_messages) == ("chat", b"outbound")


def test_shutdown_flushes_outbound_messages(start_bridge, redis):
    server = start_bridge(CHAT)
    redis_messages = redis.subscribe("chat")
    publish(server.pubsub, "chat", *[bytes(500)] * 5000, b"end")
    server.stop()
    assert len(read_until(redis_messages, ("chat", b"end"))) == 5000


def test_authentication_rereads_password_and_never_reveals_it(start_redis, start_server, tmp_path):
    permissions = ["+ping", "+publish", "+subscribe", "&chat"]
    redis = start_redis("--requirepass", "hush/1@", "--user", "gate", "on", ">hush-2", *permissions)
    url = redis.url.replace("//", "//:hush%2F1%40@") + "/3"
    by_url = wait_for_bridge(start_server(config=format_settings({"redis": url, "routes": [CHAT]})))

    (secret := tmp_path / "password").write_text("hush-wrong\n")
    routes = [CHAT, {"channel": "closed", "subject": "closed", "direction": "out"}]
    bridge = {"redis": redis.url, "username": "gate", "password_file": str(secret)}
    by_file = wait_for_bridge(
        start_server(config=format_settings(bridge | {"routes": routes})), "DOWN"
    )
    assert "WRONGPASS" in get_bridge(by_file).last_error
    secret.write_text("hush-2\n")
    wait_for_bridge(by_file)

    subscription = Subscription(by_url.pubsub, "chat")
    publish(by_file.pubsub, "closed", b"refused")
    publish(by_file.pubsub, "chat", b"across")
    assert next(subscription).data == b"across"
    by_file.log.wait_for("cannot forward a message.*NOPERM")
    for server in by_url, by_file:
        assert "hush" not in server.log.text + str(get_bridge(server)) + server.get("/metrics")[1]


def test_tls_verifies_server_and_presents_client_certificate(start_redis, start_server, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue("redis", "IP:127.0.0.1")
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", authority.path]
    redis = start_redis(tls_flags=files)
    client_certificate = dict(
        zip(["tls_cert", "tls_key"], map(str, authority.issue("gateway")), strict=True)
    )
    with_authority = client_certificate | {"tls_ca": str(authority.path)}

    def start(host, options):
        url = f"rediss://{host}:{redis.tls_port}"
        return start_server(config=format_settings({"redis": url, "routes": [CHAT]} | options))

    start("127.0.0.1", client_certificate).log.wait_for("is down.*TLS failed: .*certificate")
    start("localhost", with_authority).log.wait_for("is down.*TLS failed: hostname mismatch")
    server = wait_for_bridge(start("127.0.0.1", with_authority))
    subscription, redis_messages = Subscription(server.pubsub, "chat"), redis.subscribe("chat")
    publish(server.pubsub, "chat", bytes(100_000))
    assert next(redis_messages) == ("chat", bytes(100_000))
    redis.connect().publish("chat", b"in")
    assert subscription.read_payloads_until(b"in") == [bytes(100_000)]


def test_bridge_enforces_permissions_of_its_identity(redis, start_server):
    def format_config(**permissions):
        bridge = {"redis": redis.url, "identity": "chat"}
        return format_settings(
            bridge | {"routes": [{"channel": "a:*", "subject": "a.*"}]},
            identities=[{"name": "chat", "token_env": "TOKEN"} | permissions],
            allow_anonymous=True,
        )

    denied = {"publish_deny": "a.secret", "subscribe_deny": "a.secret"}
    permissions = {"publish": "a.*", "subscribe": "a.*"} | denied
    server = wait_for_bridge(
        start_server(config=format_config(**permissions), env={"TOKEN": "t" * 16})
    )
    subscription, redis_messages, client = (
        Subscription(server.pubsub, "a.*"),
        redis.subscribe("*"),
        redis.connect(),
    )
    publish(server.pubsub, "a.secret", b"stays here")
    publish(server.pubsub, "a.open", b"out")
    assert next(redis_messages) == ("a:open", b"out")
    client.pipeline().publish("a:secret", b"denied").publish("a:open", b"in").execute()
    assert subscription.read_payloads_until(b"in") == [b"stays here", b"out"]
    assert get_failed_count(server, "refused") == 1

    (server.directory / "settings.yaml").write_text(format_config(subscribe="a.*"))
    assert "may not publish" in get_bridge(wait_for_bridge(server, "DOWN")).last_error


def test_replicas_forward_each_message_once_and_take_over(redis, nats, start_server, spawn):
    config = format_settings({"redis": redis.url, "routes": [CHAT]})
    replicas = [start_server(*nats.flags, config=config) for _ in range(3)]
    wait_until(lambda: sorted(map(get_bridge_state, replicas)) == ["STANDBY", "STANDBY", "UP"])
    node = redis.start_node_client(spawn, "chat")
    redis_messages = redis.subscribe("chat")
    counter = itertools.count(1)

    def exchange_messages(subscriptions):
        write_lines(node, "hello")
        expected = [encode_chat_message(next(counter), "hello")]
        for number, server in enumerate(replicas):
            assert next(redis_messages) == ("chat", expected[-1])
            expected.append(b"from %d" % number)
            publish(server.pubsub, "chat", expected[-1])
        assert next(redis_messages) == ("chat", expected[-1])
        write_lines(node, "bye")
        bye = encode_chat_message(next(counter), "bye")
        assert next(redis_messages) == ("chat", bye)
        for subscription in subscriptions:
            assert sorted(subscription.read_payloads_until(bye)) == sorted(expected)

    replicas.sort(key=get_bridge_state)
    subscriptions = [Subscription(server.pubsub, "chat") for server in replicas]
    exchange_messages(subscriptions)
    replicas.pop().kill()
    for subscription in subscriptions[:2]:
        wait_for_gap(subscription)
    exchange_messages(subscriptions[:2])
    assert sorted(map(get_bridge_state, replicas)) == ["STANDBY", "UP"]
    standby, successor = sorted(replicas, key=get_bridge_state)
    assert [it.get_metric("subgate_bridge_gaps_total") for it in (standby, successor)] == [0, 1]
    successor.log.wait_for("took over from another gateway")


def test_gateway_that_cannot_authenticate_releases_lease(start_redis, nats, start_server):
    redis = start_redis("--requirepass", "right")
    config = format_settings({"redis": redis.url, "password_env": "PASSWORD", "routes": [CHAT]})
    stale = wait_for_bridge(
        start_server(*nats.flags, config=config, env={"PASSWORD": "old"}), "DOWN"
    )
    wait_for_bridge(start_server(*nats.flags, config=config, env={"PASSWORD": "right"}))
    assert get_bridge_state(stale) == "DOWN"

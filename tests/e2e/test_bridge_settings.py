"""The settings of bridges, and bridges whose server is unreachable. Needs no Redis or Kafka."""

import pytest
import yaml
from bridging import format_settings, get_bridge, get_durable, wait_for_bridge
from calls import Subscription, publish
from external_programs import reserve_port
from programs import run_program

CHANNEL = {"channel": "chat", "subject": "chat"}
TOPIC = {"topic": "t", "subject": "a", "direction": "out"}
SOURCE = TOPIC | {"direction": "in", "group": "g"}


def make_redis_bridge(*routes, **options):
    return {"redis": "redis://127.0.0.1:1", "routes": list(routes or [CHANNEL])} | options


def make_kafka_bridge(*routes, **options):
    return {"kafka": "127.0.0.1:1", "routes": list(routes or [TOPIC])} | options


def check_config(tmp_path, text):
    (path := tmp_path / "settings.yaml").write_text(text)
    return run_program(
        "subgate-server", "--check-config", f"--config={path}", f"--data-dir={tmp_path}"
    )


@pytest.mark.parametrize(
    ("bridges", "expected_error"),
    [
        ([{"routes": [CHANNEL]}], "needs either redis"),
        ([make_redis_bridge(routes=[])], "needs routes"),
        ([make_redis_bridge(), make_redis_bridge()], 'two bridges are called "redis"'),
        ([make_redis_bridge(redis="http://:hush@127.0.0.1")], "redis takes a URL"),
        (
            [make_redis_bridge(redis="redis://:hush@127.0.0.1", password_env="A")],
            "has a password already",
        ),
        ([make_redis_bridge(tls_ca="ca.pem")], "must start with rediss://"),
        (
            [make_redis_bridge(redis="rediss://127.0.0.1", tls_ca="/no/such")],
            'cannot read "/no/such"',
        ),
        ([make_redis_bridge(password_env="UNSET_VARIABLE")], "contains no password"),
        ([make_redis_bridge(identity="nobody")], "not among the identities"),
        ([make_redis_bridge(TOPIC)], "Redis bridge needs a channel"),
        ([make_redis_bridge(CHANNEL | {"chanel": "x"})], "did you mean channel?"),
        ([make_redis_bridge(CHANNEL | {"channel": "a:*"})], "same number of wildcards"),
        ([make_redis_bridge({"channel": "a?*", "subject": "a.*"})], "only * can be mapped"),
        ([make_redis_bridge(CHANNEL | {"subject": "$SUBGATE.a"})], "set direction: out"),
        ([make_redis_bridge(CHANNEL | {"group": "g"})], "group is only for a route with a topic"),
        ([make_kafka_bridge(kafka="me:hush@127.0.0.1:1")], "kafka takes HOST:PORT"),
        ([make_kafka_bridge(TOPIC | {"topic": "a b"})], "is not a topic"),
        ([make_kafka_bridge(TOPIC | {"direction": "in"})], "needs a group"),
        ([make_kafka_bridge(SOURCE, SOURCE | {"subject": "b"})], "a different group"),
        (
            [make_kafka_bridge(TOPIC, TOPIC | {"topic": "u", "durable": "kafka-t"})],
            "a different durable",
        ),
        ([make_kafka_bridge(username="me")], "SASL needs both"),
        ([make_kafka_bridge(properties=["acks=0"])], 'sets "acks" itself'),
        ([make_kafka_bridge(properties=["lingr.ms=hush"])], "lingr.ms"),
    ],
)
def test_invalid_settings_error_names_cause_and_omits_secrets(tmp_path, bridges, expected_error):
    result = check_config(tmp_path, format_settings(*bridges))
    assert (result.returncode, expected_error in result.stderr) == (2, True), result.stderr
    assert "hush" not in result.stderr


def test_printed_settings_round_trip(tmp_path):
    printed = check_config(
        tmp_path, format_settings(make_redis_bridge(), make_kafka_bridge(TOPIC, SOURCE))
    ).stdout
    assert yaml.safe_load(printed)["bridges"][1]["routes"][1].items() >= SOURCE.items()
    assert check_config(tmp_path, printed).stdout == printed


@pytest.mark.parametrize("kind", ["redis", "kafka"])
def test_gateway_starts_serves_and_stops_while_remote_server_is_unreachable(start_server, kind):
    with reserve_port() as port:
        bridge = {
            "redis": make_redis_bridge(
                CHANNEL | {"subject": "a"}, redis=f"redis://127.0.0.1:{port}"
            ),
            "kafka": make_kafka_bridge(TOPIC, SOURCE, kafka=f"127.0.0.1:{port}"),
        }[kind]
        server = start_server(config=format_settings(bridge))
        subscription = Subscription(server.pubsub, "a")
        publish(server.pubsub, "a", b"x")
        assert next(subscription).data == b"x"
        assert "Connection refused" in get_bridge(wait_for_bridge(server, "DOWN")).last_error
        assert server.get_metric("subgate_bridge_up", bridge=kind) == 0
        if kind == "kafka":
            assert get_durable(server, "kafka-t").backlog_count == 1

        (server.directory / "settings.yaml").write_text(format_settings())
        server.log.wait_for("the change to bridges requires a restart")
        server.stop()

"""The limits of `wait_for` and of backlogs, and how they are reported."""

import time

from calls import Subscription, call_ignoring_status, expect_rpc_error, publish, publish_messages
from durables import create_durable
from identities import create_identity_stubs, make_identity_settings
from programs import TIMEOUT
from stubs import admin_pb, pb


def get_outcomes(result):
    return [
        pb.Confirmation.Outcome.Name(confirmation.outcome) for confirmation in result.confirmations
    ]


def test_duplicate_is_not_reported_as_acknowledged(server, cli):
    cli("durable", "create", "billing", "a")
    message = pb.Message(subject="a", id="1")
    publish_messages(server.pubsub, message)
    [result] = publish_messages(server.pubsub, message, wait_for={})
    assert get_outcomes(result) == ["OUTCOME_DUPLICATE"]
    assert cli("pub", "a", "x", "--id=1", "--confirm", check=False).returncode == 1


def test_shutdown_times_out_a_pending_wait_for(server):
    consumer = Subscription(server.pubsub, "a", durable="billing")
    request = pb.PublishRequest(messages=[{"subject": "a"}], wait_for={"timeout": {"seconds": 600}})
    call = server.pubsub.Publish.future(request, timeout=TIMEOUT)
    next(consumer)
    consumer.cancel()
    server.process.popen.terminate()
    [result] = call.result().results
    assert result.stored
    assert get_outcomes(result) == ["OUTCOME_TIMED_OUT"]
    server.wait_for_exit()


def test_wait_for_timeout_and_confirmation_count_are_limited(server, cli):
    names = [f"d{i}" for i in range(10)]
    for name in names:
        cli("durable", "create", name, "a")
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "10m"):
        publish(server.pubsub, "a", b"", wait_for={"timeout": {"seconds": 601}})
    consumer = Subscription(server.pubsub, durable="d0", max_in_flight=50_000)
    request = pb.PublishRequest(
        messages=[{"subject": "a"}] * 10_000, wait_for={"timeout": {"seconds": 600}}
    )
    calls = [server.pubsub.Publish.future(request) for _ in range(5)]
    consumer.read_messages(50_000)
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "500000"):
        publish(server.pubsub, "a", b"", wait_for={})
    assert all(call.cancel() for call in calls)
    consumer.cancel()


def test_seek_to_a_future_time_is_rejected(server, cli):
    cli("durable", "create", "billing", "a")
    request = admin_pb.SeekDurableRequest(name="billing", time={"seconds": int(time.time()) + 3600})
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "future"):
        server.admin.SeekDurable(request)


def test_one_identity_cannot_use_all_of_max_backlog(start_server, tmp_path):
    permissions = {"publish": [">"], "subscribe": [">"]}
    config = make_identity_settings(tmp_path, ann=permissions, bob=permissions)
    server = start_server("--max-backlog=9MiB", config=config)
    ann, bob = create_identity_stubs(server, "ann"), create_identity_stubs(server, "bob")
    Subscription(ann, "a", durable="anns").cancel()
    Subscription(bob, "b", durable="bobs").cancel()
    body = bytes(100_000)
    while call_ignoring_status("RESOURCE_EXHAUSTED", lambda: publish(ann, "a", body)):
        pass
    assert all(result.stored for result in publish(bob, "b", body, body, body))
    with expect_rpc_error("RESOURCE_EXHAUSTED", "BACKLOG_FULL", '"bobs"') as rejection:
        publish(bob, "b", *[body] * 20)
    assert "anns" not in rejection.value.details()


def test_identity_with_zero_max_durables_attaches_to_its_own(start_server, tmp_path):
    config = make_identity_settings(
        tmp_path, ops={"admin": True}, ann={"subscribe": ["a"], "max_durables": 0}
    )
    server = start_server(config=config)
    request = admin_pb.CreateDurableRequest(config={"name": "d", "subjects": ["a"], "owner": "ann"})
    create_identity_stubs(server, "ops").CreateDurable(request)
    Subscription(create_identity_stubs(server, "ann"), durable="d").cancel()
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "max_durables"):
        Subscription(create_identity_stubs(server, "ann"), "a", durable="e")


def test_batch_larger_than_the_limit_is_told_to_publish_less(server):
    create_durable(server, "d", "a", max_backlog_bytes=1000)
    with expect_rpc_error("RESOURCE_EXHAUSTED", "BACKLOG_FULL", "publish less at once"):
        publish(server.pubsub, "a", bytes(2000))


def test_a_durable_is_logged_near_its_limit_and_on_its_first_rejection(server):
    create_durable(server, "billing", "a", max_backlog_bytes=1000)
    create_durable(server, "below", "b", max_backlog_bytes=1000)
    publish(server.pubsub, "b", bytes(750))
    publish(server.pubsub, "a", bytes(850))
    publish(server.pubsub, "a", bytes(10))
    for _ in range(3):
        with expect_rpc_error("RESOURCE_EXHAUSTED", "BACKLOG_FULL"):
            publish(server.pubsub, "a", bytes(200))
    server.stop()
    assert server.log.text.count('"billing" is at 85% of its max_backlog_bytes') == 1
    assert server.log.text.count('rejected a publish: the durable subscription "billing"') == 1
    assert '"below"' not in server.log.text

"""Authentication, authorization and per-identity limits on the gRPC port."""

import base64
import time

import grpc
import pytest
from calls import (
    Stream,
    Subscription,
    call_ignoring_status,
    expect_rpc_error,
    get_error_reason,
    publish,
    publish_messages,
)
from identities import create_identity_stubs, create_stubs, get_token, make_identity_settings
from programs import TIMEOUT, wait_until
from stubs import admin_pb, pb
from web import websub_pb

ALL_SUBJECTS = {"publish": [">"], "subscribe": [">"]}
DENIED = "PERMISSION_DENIED"


@pytest.fixture
def start_with_identities(start_server, tmp_path):
    """Calling it with name=permissions, ... returns the server and stubs for each name."""

    def start(*flags, **identities):
        server = start_server(*flags, config=make_identity_settings(tmp_path, **identities))
        return server, *(create_identity_stubs(server, name) for name in identities)

    return start


def get_first_item_reason(method, request, field):
    item = next(getattr(response, field)[0] for response in method(iter([request])))
    return item.error.reason or None


MESSAGE = pb.Message(subject="a")
CONFIG = admin_pb.DurableConfig(name="d", subjects=["a"])
# For each RPC: a function that calls it and returns its item's error reason, if any, and the
# identities that are authorized.
CALLS = {
    "Publish": (lambda call: call(pb.PublishRequest(messages=[MESSAGE])), "owner other"),
    "PublishStream": (
        lambda call: get_first_item_reason(
            call, pb.PublishStreamRequest(messages=[MESSAGE], tag=1), "results"
        ),
        "owner other",
    ),
    "Subscribe": (lambda call: next(call(pb.SubscribeRequest(subjects=["b"]))), "owner other"),
    "Request": (lambda call: call(pb.RequestRequest(message=MESSAGE)), "owner other"),
    "RequestStream": (
        lambda call: get_first_item_reason(
            call, pb.RequestStreamRequest(requests=[{"message": MESSAGE}]), "replies"
        ),
        "owner other",
    ),
    "Ack": (lambda call: call(pb.AckRequest()), "owner other admin idle"),
    "GetStatus": (lambda call: call(admin_pb.GetStatusRequest()), "admin"),
    "CreateDurable": (lambda call: call(admin_pb.CreateDurableRequest(config=CONFIG)), "admin"),
    "UpdateDurable": (lambda call: call(admin_pb.UpdateDurableRequest(config=CONFIG)), "admin"),
    "ListDurables": (lambda call: call(admin_pb.ListDurablesRequest()), "owner other admin idle"),
    "GetDurable": (lambda call: call(admin_pb.GetDurableRequest(name="d")), "owner admin"),
    "SeekDurable": (
        lambda call: call(admin_pb.SeekDurableRequest(name="d", end=True)),
        "owner admin",
    ),
    "ListDeadLetters": (
        lambda call: call(admin_pb.ListDeadLettersRequest(durable="d")),
        "owner admin",
    ),
    "RequeueDeadLetters": (
        lambda call: call(admin_pb.RequeueDeadLettersRequest(durable="d")),
        "owner admin",
    ),
    "PurgeDeadLetters": (
        lambda call: call(admin_pb.PurgeDeadLettersRequest(durable="d")),
        "owner admin",
    ),
    "DeleteDurable": (lambda call: call(admin_pb.DeleteDurableRequest(name="d")), "owner admin"),
} | {
    rpc: (lambda call, rpc=rpc: call(getattr(websub_pb, f"{rpc}Request")()), "admin")
    for rpc in [
        "AddWebhook",
        "ListCallbacks",
        "DeleteCallback",
        "CreateFollow",
        "ListFollows",
        "DeleteFollow",
    ]
}


def get_denial_reason(make_call, method):
    try:
        reason = make_call(method)
    except grpc.RpcError as error:
        reason = get_error_reason(error)
    return reason if reason in (DENIED, "UNAUTHENTICATED") else None


def test_authorization_matrix_of_rpcs_and_callers(start_with_identities):
    expired = ALL_SUBJECTS | {"admin": True, "expires": "2020-01-01"}
    server, owner, *_ = start_with_identities(
        owner=ALL_SUBJECTS, other=ALL_SUBJECTS, admin={"admin": True}, idle={}, expired=expired
    )
    assert set(CALLS) == set(vars(owner))
    invalid_authorizations = [
        None,
        "Bearer nonsense",
        "Bearer ",
        get_token("admin"),
        "Basic !",
        "Basic Og==",
    ]
    for rpc, (make_call, allowed) in CALLS.items():
        for name in ("owner", "other", "admin", "idle"):
            Subscription(owner, "a", durable="d").cancel()
            expected = None if name in allowed.split() else DENIED
            assert (
                get_denial_reason(make_call, getattr(create_identity_stubs(server, name), rpc))
                == expected
            ), (rpc, name)
        for authorization in [*invalid_authorizations, f"Bearer {get_token('expired')}"]:
            method = getattr(create_stubs(server.channel, authorization), rpc)
            assert get_denial_reason(make_call, method) == "UNAUTHENTICATED", (rpc, authorization)
    for path in ("/metrics", "/healthz", "/readyz"):
        assert server.get(path)[0] == 200
    assert get_token("owner") not in server.log.text + server.get("/metrics")[1]


def test_basic_auth_and_lowercase_scheme_are_accepted(start_with_identities):
    server, _ = start_with_identities(ann=ALL_SUBJECTS)
    basic = base64.b64encode(f"anyone:{get_token('ann')}".encode()).decode()
    for authorization in (f"Basic {basic}", f"bearer {get_token('ann')}"):
        assert len(publish(create_stubs(server.channel, authorization), "a", b"")) == 1


def test_allow_anonymous_accepts_missing_token_but_not_invalid_token(start_with_identities):
    server, _ = start_with_identities("--allow-anonymous", ann={})
    assert len(publish(server.pubsub, "a", b"")) == 1
    with expect_rpc_error("UNAUTHENTICATED", "UNAUTHENTICATED"):
        publish(create_stubs(server.channel, "Bearer wrong"), "a", b"")


def test_wildcard_subscription_excludes_denied_subjects(start_with_identities):
    narrow = {"subscribe": ["a.>", "*x"], "subscribe_deny": ["a.secret.>"]}
    _, writer, reader = start_with_identities(writer=ALL_SUBJECTS, reader=narrow)
    for pattern in (">", "*", "b", "a.secret.x", "$SUBGATE.>"):
        with expect_rpc_error(DENIED, DENIED, '"reader"', pattern):
            Subscription(reader, "a.x", pattern)
    wide = Subscription(reader, "a.>")
    assert publish(writer, "a.secret.x", b"secret")[0].receiver_count == 0
    with expect_rpc_error("NOT_FOUND", "NO_RESPONDERS"):
        writer.Request(pb.RequestRequest(message={"subject": "a.secret.x"}))
    publish(writer, "a.open", b"last")
    assert wide.read_payloads_until(b"last") == []
    with expect_rpc_error(DENIED, DENIED, "a.secret.>"):
        Subscription(reader, "a.>", durable="d")


def test_queue_member_receives_no_denied_subject(start_with_identities):
    _, worker, restricted = start_with_identities(
        worker=ALL_SUBJECTS, restricted={"subscribe": [">"], "subscribe_deny": ["a"]}
    )
    worker_subscription = Subscription(worker, "a", queue_group="q")
    restricted_subscription = Subscription(restricted, ">", queue_group="q")
    bodies = [b"%d" % number for number in range(20)]
    publish(worker, "a", *bodies)
    publish(worker, "b", b"last")
    assert [message.data for message in worker_subscription.read_messages(20)] == bodies
    assert restricted_subscription.read_payloads_until(b"last") == []


def test_denied_batch_is_not_delivered_and_records_no_id(start_with_identities):
    _, full, limited = start_with_identities(
        full=ALL_SUBJECTS, limited={"publish": ["*"], "publish_deny": ["b"]}
    )
    subscription = Subscription(full, "*")
    with expect_rpc_error(DENIED, DENIED, "message 1", '"b"'):
        publish_messages(limited, pb.Message(subject="a"), pb.Message(subject="b", id="1"))
    assert not publish_messages(full, pb.Message(subject="b", id="1", data=b"last"))[0].duplicate
    assert subscription.read_payloads_until(b"last") == []


def test_replies_need_no_permission_and_reply_to_is_authorized(start_with_identities):
    _, requester, responder = start_with_identities(
        requester={"publish": ["q"]}, responder={"subscribe": ["q"]}
    )
    requests = Subscription(responder, "q")
    with expect_rpc_error(DENIED, DENIED, "reply_to", "admin.wipe"):
        publish_messages(
            requester, pb.Message(subject="q"), pb.Message(subject="q", reply_to="admin.wipe")
        )

    stream = Stream(requester.RequestStream, "replies")
    tagged_requests = [{"tag": 1, "message": {"subject": "other"}}]
    tagged_requests += [{"tag": 2, "message": {"subject": "q", "reply_to": "admin.wipe"}}]
    stream.send(pb.RequestStreamRequest(requests=tagged_requests))
    reply_to = next(requests).reply_to
    assert reply_to.startswith("_INBOX.")
    publish(responder, reply_to, b"answer")
    replies = [next(stream), next(stream)]
    assert [(r.tag, r.error.reason, r.message.data) for r in replies] == [
        (1, DENIED, b""),
        (2, "", b"answer"),
    ]


def test_durable_ownership_is_enforced_across_restarts(start_with_identities):
    server, *_ = start_with_identities(
        owner=ALL_SUBJECTS, other=ALL_SUBJECTS, admin={"admin": True}
    )
    Subscription(create_identity_stubs(server, "owner"), "a", durable="d")
    server.restart()
    owner, other, admin = (
        create_identity_stubs(server, name) for name in ("owner", "other", "admin")
    )
    for subjects in ([], ["a"], ["b"]):
        with expect_rpc_error(DENIED, DENIED, '"d"'):
            Subscription(other, *subjects, durable="d")
    consumer = Subscription(owner, durable="d")
    publish(owner, "a", b"kept")
    ack = pb.AckRequest(ack_ids=[next(consumer).ack_id])
    assert other.Ack(ack).failures[0].error.reason == DENIED
    assert not other.ListDurables(admin_pb.ListDurablesRequest()).durables
    assert owner.ListDurables(admin_pb.ListDurablesRequest()).durables[0].backlog_count == 1

    admin.UpdateDurable(admin_pb.UpdateDurableRequest(config={"name": "d", "owner": "other"}))
    with pytest.raises(grpc.RpcError):
        next(consumer)
    assert next(Subscription(other, durable="d")).data == b"kept"


def test_durable_widened_by_admin_delivers_no_denied_subject(start_with_identities):
    _, admin, reader = start_with_identities(
        admin=ALL_SUBJECTS | {"admin": True}, reader={"subscribe": ["a"]}
    )
    consumer = Subscription(reader, "a", durable="d")
    admin.UpdateDurable(admin_pb.UpdateDurableRequest(config={"name": "d", "subjects": ["*"]}))
    publish(admin, "b", b"secret")
    with expect_rpc_error(DENIED, DENIED, '"b"'):
        next(consumer)


def test_limits_apply_per_identity(start_with_identities):
    limits = {"max_subscriptions": 2, "max_durables": 1, "max_pending_requests": 1}
    _, small, large = start_with_identities(small=ALL_SUBJECTS | limits, large=ALL_SUBJECTS)
    limit_error = ("RESOURCE_EXHAUSTED", "LIMIT_REACHED")
    subscriptions = [Subscription(small, "d", durable="one")]
    with expect_rpc_error(*limit_error, "max_durables"):
        Subscription(small, "d", durable="two")
    subscriptions.append(Subscription(small, "a"))
    with expect_rpc_error(*limit_error, "max_subscriptions"):
        Subscription(small, "a")
    subscriptions.pop().cancel()
    wait_until(lambda: call_ignoring_status("RESOURCE_EXHAUSTED", lambda: Subscription(small, "a")))

    responder = Subscription(large, "q")
    request = pb.RequestRequest(message={"subject": "q"})
    for send_response in (True, False):
        stream = Stream(small.RequestStream, "replies")
        stream.send(pb.RequestStreamRequest(requests=[{"message": {"subject": "q"}}]))
        reply_to = next(responder).reply_to
        with expect_rpc_error(*limit_error, "max_pending_requests"):
            small.Request(request, timeout=TIMEOUT)
        if send_response:
            publish(large, reply_to, b"")
    stream.call.cancel()
    request_without_responder = pb.RequestStreamRequest(
        requests=[{"message": {"subject": "nobody"}}]
    )
    wait_until(
        lambda: (
            get_first_item_reason(small.RequestStream, request_without_responder, "replies")
            == "NO_RESPONDERS"
        )
    )


def test_max_publish_rate_rejects_excess_and_recovers(start_with_identities):
    _, slow = start_with_identities(slow=ALL_SUBJECTS | {"max_publish_rate": 100})
    start_time = time.monotonic()
    publish(slow, "a", *[b""] * 150)
    wait_until(
        lambda: call_ignoring_status(
            "RESOURCE_EXHAUSTED", lambda: publish(slow, "a", *[b""] * 5000)
        )
    )
    assert time.monotonic() - start_time > 0.5
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "max_publish_rate of 100"):
        publish(slow, "a", b"")


def test_max_calls_and_max_connections_reject_until_some_close(start_server):
    server = start_server("--max-calls=2", "--max-connections=2")
    subscriptions = [Subscription(server.pubsub, "a") for _ in range(2)]
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "--max-calls"):
        Subscription(server.pubsub, "a")
    assert publish(server.pubsub, "a", b"")[0].receiver_count == len(subscriptions)

    def try_publish(channel):
        if not (
            results := call_ignoring_status(
                "UNAVAILABLE", lambda: publish(create_stubs(channel, None), "a", b"")
            )
        ):
            channel.close()
        return results

    second = server.connect()
    assert try_publish(second)
    assert not try_publish(server.connect())
    server.log.wait_for("refusing gRPC connections: --max-connections is 2")
    assert server.get_metric("subgate_connections") == 2
    second.close()
    wait_until(lambda: try_publish(server.connect()))

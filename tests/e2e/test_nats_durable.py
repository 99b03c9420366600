"""Durables, ids and their store across gateways on NATS. test_durable.py has the basics."""

import concurrent.futures
import json
import os
import shutil
import signal
import socket
import time

import grpc
import pytest
from calls import Subscription, call_ignoring_status, expect_rpc_error, publish, publish_messages
from durables import (
    ack_messages,
    attach_consumer,
    change_ack,
    create_durable,
    get_durable,
    get_payloads,
    make_duration,
    wait_for_store_leader,
)
from external_programs import check_output
from programs import BIN_DIR, TIMEOUT, run_program, wait_until
from stubs import admin_pb, pb

pytestmark = pytest.mark.external

RACE_COUNT = int(os.environ.get("NATS_RACES", 2000))
BACKLOG_MIB = int(os.environ.get("NATS_BACKLOG_MIB", 64))


@pytest.fixture
def gateways(nats, start_server):
    """Three gateways, of which the first is the store leader."""
    return [start_server(*nats.flags) for _ in range(3)]


def run_nats_cli(nats, *args):
    return check_output("nats", "--no-context", "--server", nats.url, *args)


def get_stream_info(nats, name):
    return json.loads(run_nats_cli(nats, "request", "--raw", f"$JS.API.STREAM.INFO.{name}", ""))


def publish_raw(nats, messages):
    """Publishes each (subject, body) on one raw NATS connection."""
    with socket.create_connection(("127.0.0.1", nats.nodes[0].port), TIMEOUT) as client:
        lines = client.makefile("rb")
        lines.readline()
        sent = [b"PUB %s %d\r\n%s\r\n" % (subject, len(body), body) for subject, body in messages]
        client.sendall(b'CONNECT {"verbose":false}\r\n' + b"".join(sent) + b"PING\r\n")
        assert b"PONG\r\n" in lines


def pause_gateway(gateway):
    gateway.process.popen.send_signal(signal.SIGSTOP)


def resume_gateway(gateway):
    gateway.process.popen.send_signal(signal.SIGCONT)


def test_publish_consume_and_ack_can_use_different_gateways(gateways):
    leader, follower, other_follower = gateways
    create_durable(follower, "all", "a.>", max_attempts=2, min_backoff=make_duration(0))
    create_durable(other_follower, "some", "a.1", "*.1")
    events = Subscription(other_follower.pubsub, "$SUBGATE.dead_letter.*")
    worker, second = attach_consumer(follower, "all"), attach_consumer(leader, "some")
    message = pb.Message(subject="a.1", id="x", data=b"once")
    request = pb.PublishRequest(messages=[message], wait_for={"timeout": make_duration(TIMEOUT)})
    waiting = other_follower.pubsub.Publish.future(request, timeout=TIMEOUT)
    assert change_ack(leader, next(worker), "NACK") == []
    for gateway in gateways:
        [duplicate_result] = publish_messages(gateway.pubsub, message)
        assert (duplicate_result.duplicate, duplicate_result.stored) == (True, True)
    assert change_ack(other_follower, next(worker), "NACK", reason="no") == []
    ack_messages(follower, next(second))
    outcomes = [
        (confirmation.durable, confirmation.outcome)
        for confirmation in waiting.result().results[0].confirmations
    ]
    assert outcomes == [
        ("all", pb.Confirmation.OUTCOME_DEAD_LETTERED),
        ("some", pb.Confirmation.OUTCOME_ACKNOWLEDGED),
    ]
    assert next(events).data == b"no"
    assert [get_durable(other_follower, name).backlog_count for name in ["all", "some"]] == [0, 0]


def test_concurrent_duplicates_are_delivered_once(gateways):
    live = Subscription(gateways[1].pubsub, "a")
    messages = [pb.Message(subject="a", id=str(i), data=b"%d" % i) for i in range(500)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        results = list(
            pool.map(lambda gateway: publish_messages(gateway.pubsub, *messages), gateways)
        )
    assert all(
        sum(not result.duplicate for result in copies) == 1 for copies in zip(*results, strict=True)
    )
    publish(gateways[0].pubsub, "a", b"end")
    assert sorted(live.read_payloads_until(b"end")) == sorted(get_payloads(messages))


def test_owners_are_checked_at_every_gateway(nats, start_server):
    permissions = "publish: ['>'], subscribe: ['>'], max_durables: 1"
    config = f"""identities:
      - {{name: ann, token_env: ANN, {permissions}}}
      - {{name: bob, token_env: BOB, {permissions}}}
    """
    env = {"ANN": "a" * 32, "BOB": "b" * 32}
    leader, follower = [start_server(*nats.flags, config=config, env=env) for _ in range(2)]
    ann, bob = [[("authorization", f"Bearer {letter * 32}")] for letter in "ab"]

    def subscribe(name, credentials):
        request = pb.SubscribeRequest(subjects=["a"], durable=name)
        call = follower.pubsub.Subscribe(request, metadata=credentials, timeout=TIMEOUT)
        next(call)
        return call

    stream = subscribe("d", ann)
    with expect_rpc_error("PERMISSION_DENIED", "PERMISSION_DENIED"):
        subscribe("d", bob)
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "max_durables"):
        subscribe("e", ann)
    leader.pubsub.Publish(pb.PublishRequest(messages=[pb.Message(subject="a")]), metadata=bob)
    request = pb.AckRequest(ack_ids=[next(stream).messages[0].ack_id])
    [failure] = follower.pubsub.Ack(request, metadata=bob).failures
    assert failure.error.reason == "PERMISSION_DENIED"
    assert not leader.pubsub.Ack(request, metadata=ann).failures


def test_publish_right_after_create_is_stored_on_three_nodes(start_nats, start_server):
    nats = start_nats(3)
    gateways = [start_server(flag) for flag in nats.flags]
    for name in ["SUBGATE_STORE", "SUBGATE_STATE"]:
        assert get_stream_info(nats, name)["config"]["num_replicas"] == 3

    def create_and_publish(number):
        creator, publisher = gateways[number % 3], gateways[(number + 1 + number // 3 % 2) % 3]
        name, subject = f"d{number}", f"race.{number}"
        if number % 5:
            create_durable(creator, name, subject)
        else:
            attach_consumer(creator, name, subject).cancel()
        # Without an id or `require`, only the gateway's pattern cache causes it to be stored.
        [result] = publish(publisher.pubsub, subject, b"x")
        backlog_count = get_durable(publisher, name).backlog_count
        if number % 2:
            creator.admin.DeleteDurable(admin_pb.DeleteDurableRequest(name=name))
        return result.stored, backlog_count

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert set(pool.map(create_and_publish, range(RACE_COUNT))) == {(True, 1)}


def test_gateway_that_missed_a_create_confirms_only_stored_publishes(gateways):
    leader, paused_follower, _ = gateways
    assert not publish(paused_follower.pubsub, "a", b"before")[0].stored
    pause_gateway(paused_follower)
    try:
        create_durable(leader, "d", "a")  # Waits until the paused lease expires.
        request = pb.PublishRequest(messages=[pb.Message(subject="a")])
        calls = [paused_follower.pubsub.Publish.future(request, timeout=TIMEOUT) for _ in range(20)]
    finally:
        resume_gateway(paused_follower)
    for call in calls:
        response = call_ignoring_status("UNAVAILABLE", call.result)
        assert response is None or response.results[0].stored
    assert wait_until(
        lambda: call_ignoring_status(
            "UNAVAILABLE", lambda: publish(paused_follower.pubsub, "a", b"x")
        )
    )[0].stored


def test_paused_store_leader_confirms_and_delivers_nothing_stale(gateways):
    old_leader, *followers = gateways
    create_durable(old_leader, "d", "a")
    publish(old_leader.pubsub, "a", b"1", b"2")
    stale = Subscription(old_leader.pubsub, durable="d", max_in_flight=1)
    first = next(stale)
    pause_gateway(old_leader)
    try:
        new_leader = wait_for_store_leader(followers)
        worker = attach_consumer(new_leader, "d")
        ack_messages(new_leader, *worker.read_messages(2))
        worker.cancel()
        wait_until(lambda: get_durable(new_leader, "d").consumer_count == 0)
        # This ack would let the old leader deliver message 2, which it has in memory.
        acked = old_leader.pubsub.Ack.future(pb.AckRequest(ack_ids=[first.ack_id]), timeout=TIMEOUT)
        request = pb.PublishRequest(messages=[pb.Message(subject="a", data=b"3", id="3")])
        published = old_leader.pubsub.Publish.future(request, timeout=TIMEOUT)
    finally:
        resume_gateway(old_leader)
    call_ignoring_status("UNAVAILABLE", acked.result)
    if call_ignoring_status("UNAVAILABLE", published.result):
        assert get_durable(new_leader, "d").backlog_count == 1
    assert wait_for_store_leader(gateways) is new_leader
    publish_messages(new_leader.pubsub, *request.messages)
    assert next(stale).data == b"3"
    assert get_durable(new_leader, "d").backlog_count == 1


def test_leader_handover_fails_no_call_and_redelivers_no_message(gateways):
    leader, follower, other_follower = gateways
    create_durable(follower, "d", "a", ack_wait=make_duration(10 * TIMEOUT))
    worker = Subscription(follower.pubsub, durable="d", max_in_flight=100_000)
    publish(follower.pubsub, "a", b"held")
    in_flight = next(worker)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        stopping, sent = pool.submit(leader.stop), []
        while not stopping.done() or len(sent) < 20:
            sent.append(b"%d" % len(sent))
            publish(other_follower.pubsub, "a", sent[-1])
        stopping.result()
    publish(other_follower.pubsub, "a", b"end")
    assert worker.read_payloads_until(b"end") == sent
    ack_messages(other_follower, in_flight)
    assert get_durable(follower, "d").backlog_count == len(sent) + 1


def test_shutdown_times_out_only_local_confirmation_waits(gateways):
    leader, leaving, staying = gateways
    worker = attach_consumer(leader, "d", "a")
    request = pb.PublishRequest(
        messages=[pb.Message(subject="a")], wait_for={"timeout": make_duration(2 * TIMEOUT)}
    )
    interrupted, unaffected = [
        gateway.pubsub.Publish.future(request, timeout=TIMEOUT) for gateway in [leaving, staying]
    ]
    messages = worker.read_messages(2)
    leaving.process.popen.terminate()
    assert (
        interrupted.result().results[0].confirmations[0].outcome
        == pb.Confirmation.OUTCOME_TIMED_OUT
    )
    leaving.wait_for_exit()
    ack_messages(leader, *messages)
    assert (
        unaffected.result().results[0].confirmations[0].outcome
        == pb.Confirmation.OUTCOME_ACKNOWLEDGED
    )


def test_plain_nats_messages_are_stored_once_and_in_order(nats, gateways):
    leader, follower, other_follower = gateways
    create_durable(follower, "d", "a.*", "a.>")
    create_durable(follower, "wide", ">")
    create_durable(follower, "full", "a.full", max_backlog_bytes=1)
    numbers = [b"%d" % i for i in range(1900)]
    mixed = [(b"a.%d" % (i % 3), body) for i, body in enumerate(numbers)]
    rejected = (b"a.full", b"x")
    # Messages that were batched with a rejected one are stored by a retry.
    publish_raw(nats, [*mixed, rejected])
    wait_until(lambda: leader.get_metric("subgate_nats_uncaptured_messages_total") == 1)
    publish_raw(nats, [rejected, (b"a.1", b"beside it")])
    wait_until(
        lambda: leader.get_metric("subgate_nats_captured_messages_total") == len(numbers) + 1
    )
    for _ in range(2):
        run_nats_cli(nats, "pub", "a.1", "with an id", "-H", "Nats-Msg-Id:7", "-H", "Color:red")
    publish_raw(nats, [(b"a.1", b"last")])
    worker = Subscription(other_follower.pubsub, durable="d", max_in_flight=10_000)
    *received, batched_with_rejected, with_headers, last = worker.read_messages(len(numbers) + 3)
    assert (get_payloads(received), batched_with_rejected.data, last.data) == (
        numbers,
        b"beside it",
        b"last",
    )
    assert (with_headers.id, dict(with_headers.headers)) == ("7", {"Color": "red"})
    assert leader.get_metric("subgate_nats_uncaptured_messages_total") == 2

    # Neither a gateway's own publish nor the store's traffic is stored a second time.
    publish(other_follower.pubsub, "a.1", b"ours")
    leader.stop()
    publish_raw(nats, [(b"a.1", b"end")])
    assert worker.read_payloads_until(b"end") == [b"ours"]
    assert get_durable(follower, "wide").backlog_count == len(numbers) + 5


def test_backlog_survives_leader_sigkill_and_its_space_is_reclaimed(nats, gateways):
    leader, *followers = gateways
    create_durable(leader, "d", "a")
    for i in range(BACKLOG_MIB):
        publish(followers[0].pubsub, "a", *[b"%16384d" % (64 * i + j) for j in range(64)])
    assert get_stream_info(nats, "SUBGATE_STORE")["state"]["bytes"] > BACKLOG_MIB << 20
    leader.kill()
    kill_time = time.monotonic()
    wait_until(
        lambda: call_ignoring_status(
            "UNAVAILABLE",
            lambda: publish_messages(followers[1].pubsub, pb.Message(subject="a", id="end")),
        )
    )
    print(f"with {BACKLOG_MIB} MiB stored, failover took {time.monotonic() - kill_time:.1f} s")

    worker = Subscription(followers[1].pubsub, durable="d", max_in_flight=1000)
    for i in range(BACKLOG_MIB):
        messages = worker.read_messages(64)
        assert [int(body) for body in get_payloads(messages)] == list(range(64 * i, 64 * i + 64))
        ack_messages(followers[0], *messages)
    ack_messages(followers[0], next(worker))
    wait_until(lambda: get_stream_info(nats, "SUBGATE_STORE")["state"]["bytes"] < 4 << 20)


def test_largest_batch_is_stored_with_a_small_max_payload(start_nats, start_server):
    nats = start_nats(config="max_payload: 64KB")
    leader, follower = [start_server(*nats.flags) for _ in range(2)]
    create_durable(follower, "d", "a")
    sent = [bytes([i]) * 60_000 for i in range(60)]
    publish(follower.pubsub, "a", *sent)
    leader.stop()
    assert get_payloads(attach_consumer(follower, "d").read_messages(60)) == sent


@pytest.mark.parametrize("nodes", [1, 3])
def test_backlog_cannot_fill_jetstream(start_nats, start_server, nodes):
    nats = start_nats(nodes, config="jetstream { max_file_store: 64MB }")
    gateway = start_server(*nats.flags)
    config = get_stream_info(nats, "SUBGATE_STORE")["config"]
    assert (config["num_replicas"], config["max_bytes"]) == (nodes, 56 << 20)
    create_durable(gateway, "d", "a")

    def fill_backlog():
        for _ in range(200):
            publish(gateway.pubsub, "a", b"x" * 500_000)

    with expect_rpc_error("UNAVAILABLE", "STORAGE_FAILED", "raise the stream's max_bytes"):
        fill_backlog()
    create_durable(gateway, "e", "b")
    gateway.admin.SeekDurable(admin_pb.SeekDurableRequest(name="d", end=True))
    wait_until(
        lambda: call_ignoring_status("UNAVAILABLE", lambda: publish(gateway.pubsub, "a", b"x"))
    )


def test_leader_rejects_publishes_while_its_stream_has_max_age(nats, server_on_nats):
    gateway = server_on_nats
    create_durable(gateway, "d", "a")
    run_nats_cli(nats, "stream", "edit", "SUBGATE_STORE", "--force", "--max-age", "1h")
    gateway.log.wait_for("cannot keep the durables: .* max_age")
    with expect_rpc_error("UNAVAILABLE", "STORAGE_FAILED", "max_age"):
        publish(gateway.pubsub, "a", b"x")
    run_nats_cli(nats, "stream", "edit", "SUBGATE_STORE", "--force", "--max-age", "0")
    assert wait_until(
        lambda: call_ignoring_status("UNAVAILABLE", lambda: publish(gateway.pubsub, "a", b"x"))
    )


def test_loss_of_the_store_is_reported(nats, server_on_nats):
    create_durable(server_on_nats, "d", "a")
    server_on_nats.stop()
    run_nats_cli(nats, "stream", "rm", "SUBGATE_STORE", "--force")
    server_on_nats.start().log.wait_for("SUBGATE_STORE has been lost")


def test_declared_durables_are_recreated_after_nats_loses_its_data(nats, start_server):
    gateway = start_server(*nats.flags, config="durables: [{name: d, subjects: [a]}]")
    node = nats.nodes[0]
    node.stop()
    shutil.rmtree(node.directory)
    node.start()
    gateway.log.wait_for("SUBGATE_STORE has been lost")
    wait_until(lambda: call_ignoring_status("NOT_FOUND", lambda: get_durable(gateway, "d")))
    wait_until(
        lambda: call_ignoring_status("UNAVAILABLE", lambda: publish(gateway.pubsub, "a", b"kept"))
    )
    assert next(attach_consumer(gateway, "d")).data == b"kept"


@pytest.mark.parametrize(
    ("killed_process", "flags"), [("leader", []), ("nats", []), ("nats", ["--require=storage"])]
)
def test_idempotent_publish_preserves_order_after_sigkill(
    nats, gateways, spawn, killed_process, flags
):
    leader, gateway, _ = gateways
    create_durable(gateway, "d", "a")
    command = [BIN_DIR / "subgate", "-s", gateway.address, "pub", "--retry", *flags]
    publisher = spawn([*command, "--count=300", "--sleep=10ms", "a", "{{Count}}"])
    wait_until(lambda: get_durable(gateway, "d").backlog_count > 0)
    if killed_process == "leader":
        leader.kill()
    else:
        nats.nodes[0].kill()
        wait_until(lambda: gateway.get_metric("subgate_errors_total", reason="NATS_UNAVAILABLE"))
        nats.nodes[0].start()
    assert publisher.wait() == 0, publisher.stderr.text
    assert get_durable(gateway, "d").backlog_count == 300
    worker = Subscription(gateway.pubsub, durable="d", max_in_flight=300)
    assert get_payloads(worker.read_messages(300)) == [b"%d" % n for n in range(1, 301)]


def test_drain_does_not_wait_for_a_cluster_without_quorum(start_nats, start_server):
    nats = start_nats(3)
    gateway = start_server(nats.flags[0])
    worker = attach_consumer(gateway, "d", "a")
    publish(gateway.pubsub, "a", b"held, so that the drain lasts")
    next(worker)
    for node in nats.nodes[1:]:
        node.kill()
    gateway.process.popen.terminate()
    gateway.log.wait_for("the drain goes on without JetStream")
    gateway.wait_for_exit()


@pytest.fixture
def server_on_nats(nats, start_server):
    return start_server(*nats.flags)


def test_durables_survive_a_nats_crash_and_loss_of_the_state_stream(nats, server_on_nats):
    gateway, [node] = server_on_nats, nats.nodes
    worker = attach_consumer(gateway, "d", "a")
    publish(gateway.pubsub, "a", b"1")
    first = next(worker)
    node.kill()
    wait_until(lambda: gateway.get("/readyz")[0] == 503)
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        ack_messages(gateway, first)
    node.start()
    wait_until(
        lambda: call_ignoring_status("UNAVAILABLE", lambda: publish(gateway.pubsub, "a", b"2"))
    )
    assert next(worker).data == b"2"

    gateway.stop()
    run_nats_cli(nats, "stream", "rm", "SUBGATE_STATE", "--force")
    gateway.start()
    assert publish(gateway.pubsub, "a", b"3")[0].stored
    # The old consumer's stream broke, so its messages are redelivered one at a time.
    worker = attach_consumer(gateway, "d")
    for expected in [b"1", b"2", b"3"]:
        message = next(worker)
        assert message.data == expected
        ack_messages(gateway, message)


def test_new_gateway_stores_publishes_after_the_state_stream_is_purged(
    nats, server_on_nats, start_server
):
    create_durable(server_on_nats, "d", "a")
    run_nats_cli(nats, "stream", "purge", "SUBGATE_STATE", "--force")
    assert publish(start_server(*nats.flags).pubsub, "a", b"x")[0].stored


def test_stream_gains_a_third_replica_with_the_third_node(start_nats, start_server):
    nats = start_nats(3)
    nats.nodes[2].stop()
    gateway = start_server(*nats.flags)
    nats.nodes[2].start()
    nats.wait_until_healthy()
    gateway.restart()
    for name in ["SUBGATE_STORE", "SUBGATE_STATE"]:
        wait_until(lambda name=name: get_stream_info(nats, name)["config"]["num_replicas"] == 3)


@pytest.mark.parametrize("stream", ["SUBGATE_STORE", "SUBGATE_STATE"])
@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"metadata": {"subgate.format": "2"}}, "run a newer server"),
        ({"max_age": 3600 * 10**9}, "set its max_age back to 0"),
    ],
)
def test_incompatible_stream_config_prevents_startup(
    nats, server_on_nats, stream, change, expected_text
):
    server_on_nats.stop()
    config = json.dumps(get_stream_info(nats, stream)["config"] | change)
    assert "error" not in run_nats_cli(nats, "request", f"$JS.API.STREAM.UPDATE.{stream}", config)
    listeners = [f"--{name}-listen=127.0.0.1:0" for name in server_on_nats.LISTENERS]
    result = run_program(
        "subgate-server", *nats.flags, *listeners, f"--data-dir={server_on_nats.data_dir}"
    )
    assert result.returncode != 0
    assert stream in result.stderr
    assert expected_text in result.stderr

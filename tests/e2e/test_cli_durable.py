"""sub --durable, pub --confirm and the durable command."""

import json
import re
import subprocess
from datetime import datetime, timedelta, timezone

import pytest
from calls import Subscription
from programs import BIN_DIR, TIMEOUT, build_environment, wait_until
from stubs import pb


def get_durable_info(cli):
    return json.loads(cli("durable", "show", "billing", "--json").stdout)


def consume_messages(cli, count):
    return cli("sub", "--durable=billing", "--raw", f"--count={count}").stdout.split()


def create_backlog(cli, count, *settings):
    cli("durable", "create", "billing", "orders.>", *settings)
    cli("pub", "orders.eu", "{{Count}}", f"--count={count}")


def reject_messages(server, count, reason):
    consumer = Subscription(server.pubsub, durable="billing", max_in_flight=count)
    action = pb.AckChange.ACTION_REJECT
    changes = [
        pb.AckChange(ack_id=message.ack_id, action=action, reason=reason)
        for message in consumer.read_messages(count)
    ]
    server.pubsub.Ack(pb.AckRequest(changes=changes), timeout=TIMEOUT)
    consumer.cancel()


def test_durable_flag_retains_messages_across_stop_and_sigkill(server, cli):
    first = cli.start("sub", "orders.>", "--durable", "billing")
    first.stderr.wait_for("^Subscribing on orders.> as durable billing")
    assert first.stop() == 0
    assert cli("pub", "orders.eu", "kept").stderr.endswith("1 receiver, stored\n")
    server.restart(kill=True)
    output = cli("sub", "orders.>", "--durable", "billing", "--count=1").stdout
    assert re.fullmatch(
        r'\[#1\] Received on "orders.eu", sequence \d+, attempt 1\nkept\n\n', output
    )
    assert get_durable_info(cli)["backlog_count"] == 0


def test_partial_consumption_preserves_order_and_attempt_counts(cli):
    create_backlog(cli, 50, "--max-attempts=1")
    consumed = [body for count in (1, 1, 10, 38) for body in consume_messages(cli, count)]
    assert consumed == [str(n) for n in range(1, 51)]


def test_message_is_not_acknowledged_if_stdout_write_fails(server, cli):
    create_backlog(cli, 2, "--max-attempts=1")
    with open("/dev/full", "wb") as full:
        result = subprocess.run(
            [BIN_DIR / "subgate", "-s", server.address, "sub", "--durable=billing"],
            env=build_environment(),
            stdout=full,
            stderr=subprocess.PIPE,
            timeout=TIMEOUT,
        )
    assert result.returncode == 1
    assert b"No space left" in result.stderr
    assert consume_messages(cli, 2) == ["1", "2"]


def test_confirm_prints_each_outcome(cli):
    unstored = cli("pub", "orders.eu", "x", "--confirm", check=False)
    assert unstored.returncode == 1
    assert "NOT_STORED" in unstored.stderr

    cli.start("sub", "orders.>", "--durable=billing").stderr.wait_for("^Subscribing")
    output = cli("pub", "orders.eu", "x", "--confirm").stdout
    assert re.fullmatch(r"billing: acknowledged after \S+\n", output)

    cli("durable", "create", "audit", ">")
    late = cli("pub", "orders.eu", "x", "--confirm", "--timeout=2s", "--json", check=False)
    outcomes = {c["durable"]: c["outcome"] for c in json.loads(late.stdout)["confirmations"]}
    assert (late.returncode, outcomes) == (1, {"billing": "acknowledged", "audit": "timed-out"})
    assert "audit" not in cli("pub", "orders.eu", "x", "--wait-for=billing").stdout


def test_duplicate_is_not_confirmed(cli):
    cli("durable", "create", "billing", "orders.>")
    cli("pub", "orders.eu", "x", "--id=1")
    duplicate = cli("pub", "orders.eu", "x", "--id=1", "--confirm", check=False)
    assert duplicate.returncode == 1
    assert "1 duplicate could not be confirmed" in duplicate.stderr


def test_retry_publishes_once_and_in_order_across_sigkill(server, cli):
    cli("durable", "create", "billing", "orders.>")
    watcher = Subscription(server.pubsub, "orders.>")
    flags = ["--count=300", "--sleep=2ms", "--retry"]
    publisher = cli.start("pub", "orders.eu", "{{Count}}", *flags)
    watcher.read_messages(20)
    server.restart(kill=True)
    assert publisher.wait() == 0, publisher.stderr.text
    assert get_durable_info(cli)["backlog_count"] == 300
    assert consume_messages(cli, 300) == [str(n) for n in range(1, 301)]


def test_own_resend_is_not_reported_as_duplicate(server, cli):
    cli("durable", "create", "billing", "orders.>")
    cli("durable", "create", "audit", "sync")
    # With no consumer, --confirm delays the response until after the SIGKILL.
    flags = ["--retry", "--confirm", "--timeout=5m", "--json"]
    publisher = cli.start("pub", "orders.eu", "x", *flags)
    wait_until(lambda: get_durable_info(cli)["backlog_count"] == 1)
    cli("pub", "sync", "x")  # Returns once this and every earlier write is on disk.
    server.restart(kill=True)
    assert publisher.wait() == 1
    result = json.loads(publisher.stdout.text)
    assert (result["stored"], result["duplicate"]) == (True, False)
    assert "receiver_count" not in result
    assert "1 acknowledgement did not arrive" in publisher.stderr.text
    assert get_durable_info(cli)["backlog_count"] == 1


def test_settings_are_created_shown_and_updated(cli):
    settings = ["--ack-wait=1m", "--max-attempts=3", "--min-backoff=250ms", "--max-backoff=2s"]
    settings += ["--max-backlog=10 MiB", "--when-full=drop-oldest", "--retention=7d", "--ordered"]
    create_backlog(cli, 2, *settings, "--owner=ada")
    expected = {
        "subjects": ["orders.>"],
        "backlog_count": 2,
        "ack_wait_seconds": 60,
        "max_attempts": 3,
        "min_backoff_seconds": 0.25,
        "max_backoff_seconds": 2,
        "max_backlog_bytes": 10 << 20,
        "when_full": "drop-oldest",
        "retention_seconds": 7 * 86400,
        "ordered": True,
        "owner": "ada",
    }
    assert get_durable_info(cli).items() >= expected.items()
    cli("durable", "update", "billing", "--no-ordered")
    cli("durable", "update", "billing", "a", "b.*", "--max-backlog=1MB")
    expected |= {"subjects": ["a", "b.*"], "ordered": False, "max_backlog_bytes": 10**6}
    assert get_durable_info(cli).items() >= expected.items()
    assert re.search(r"^Backlog +2 messages, ", cli("durable", "show", "billing").stdout, re.M)


def test_list_and_delete(cli):
    create_backlog(cli, 3)
    cli("durable", "create", "audit", "a", "b")
    rows = [line.split() for line in cli("durable", "list").stdout.splitlines()]
    assert [row[:2] for row in rows] == [["NAME", "BACKLOG"], ["audit", "0"], ["billing", "3"]]

    consumer = cli.start("sub", "--durable=audit")
    consumer.stderr.wait_for("^Subscribing")
    cli("durable", "delete", "audit")
    assert consumer.wait() == 1
    assert json.loads(cli("durable", "list", "--json").stdout)["name"] == "billing"


def test_seek_replays_and_skips(cli):
    create_backlog(cli, 3, "--retention=1h")
    lines = cli("sub", "--durable=billing", "--json", "--count=3").stdout.splitlines()
    cli("pub", "orders.eu", "4")
    for target, backlog in [
        ("--start", 4),
        ("--end", 0),
        ("--time=30m", 4),
        ("--time=" + datetime.now(timezone(timedelta(hours=2))).isoformat(), 0),
        ("--time=" + json.loads(lines[0])["publish_time"], 4),
    ]:
        cli("durable", "seek", "billing", target)
        assert get_durable_info(cli)["backlog_count"] == backlog, target
    assert consume_messages(cli, 4) == ["1", "2", "3", "4"]


def test_dead_letters_are_listed_requeued_and_purged(server, cli):
    create_backlog(cli, 3)
    reject_messages(server, 3, "bad\x1b[0m card")
    text = cli("durable", "dead", "list", "billing", "--count=2").stdout
    assert text.count(r"bad\x1b[0m card") == 2
    lines = cli("durable", "dead", "list", "billing", "--json").stdout.splitlines()
    dead_letters = [json.loads(line) for line in lines]
    assert [dead_letter["data"] for dead_letter in dead_letters] == ["1", "2", "3"]

    second = dead_letters[1]["sequence"]
    assert cli("durable", "dead", "requeue", "billing", second).stderr == "Requeued 1 dead letter\n"
    assert consume_messages(cli, 1) == ["2"]
    assert cli("durable", "dead", "purge", "billing", second, check=False).returncode == 1
    assert cli("durable", "dead", "purge", "billing", check=False).returncode == 2
    assert cli("durable", "dead", "purge", "billing", "--all", "--json").stdout == '{"count":2}\n'
    assert get_durable_info(cli)["dead_letter_count"] == 0


@pytest.mark.parametrize("dead", [False, True])
def test_command_suggested_by_backlog_full_error_frees_capacity(server, cli, dead):
    cli("durable", "create", "billing", "orders.>", "--max-backlog=2KiB")
    cli("pub", "orders.eu", stdin=b"x" * 1500)
    if dead:
        reject_messages(server, 1, "no")
    rejected = cli("pub", "orders.eu", stdin=b"x" * 1500, check=False)
    assert rejected.returncode == 1
    assert "BACKLOG_FULL" in rejected.stderr
    cli(*re.search(r"`subgate ([^`]+)`", rejected.stderr)[1].split())
    cli("pub", "orders.eu", stdin=b"x" * 1500)


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["durable", "show", "missing"], 1, "DURABLE_NOT_FOUND"),
        (["sub", "--durable=missing"], 1, "DURABLE_NOT_FOUND"),
        (["sub", "other", "--durable=billing"], 1, "DURABLE_CONFLICT"),
        (["durable", "create", "two words", "a"], 1, "white space"),
        (["durable", "seek", "billing", "--time=yesterday"], 2, "not an age"),
        (["durable", "seek", "billing"], 2, "--start, --end"),
    ],
)
def test_errors_set_exit_code_and_name_cause(cli, args, code, cause):
    create_backlog(cli, 1)
    result = cli(*args, check=False)
    assert result.returncode == code
    assert cause in result.stderr

"""The CLI's pub, sub, request, reply and bench commands."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import time
import tty

import pytest
from calls import Subscription, publish
from programs import BIN_DIR, TIMEOUT, build_environment, run_program, wait_until


def start_subscriber(cli, *args):
    process = cli.start("sub", *args)
    process.stderr.wait_for("^Subscribing")
    return process


def start_responder(cli, *args):
    process = cli.start("reply", *args)
    process.stderr.wait_for("^Listening")
    return process


def wait_for_output(process):
    assert process.wait() == 0, process.stderr.text
    return process.stdout.text


def parse_json_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


@pytest.fixture
def start_cli_process(server):
    """Returns start(*args, **files), which starts the CLI with the given standard streams."""
    with contextlib.ExitStack() as cleanup:

        def start(*args, **files):
            command = [BIN_DIR / "subgate", "-s", server.address, *args]
            files = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE} | files
            popen = cleanup.enter_context(
                subprocess.Popen(command, env=build_environment(), **files)
            )
            cleanup.callback(popen.kill)
            return popen

        yield start


@pytest.fixture
def terminal():
    """The controller and device descriptors of a raw pseudo-terminal."""
    controller, device = pty.openpty()
    tty.setraw(device)
    yield controller, device
    os.close(controller)
    os.close(device)


def read_until(file, end):
    data = b""
    while end not in data:
        data += os.read(file, 65536)
    return data


def test_every_subscriber_receives_message(cli):
    subscribers = [start_subscriber(cli, "helloworld") for _ in range(2)]
    result = cli("pub", "helloworld", "msg1")
    assert (result.stdout, result.stderr) == (
        "",
        'Published 4 bytes to "helloworld", 2 receivers\n',
    )
    for subscriber, stop_signal in zip(subscribers, [signal.SIGINT, signal.SIGTERM], strict=True):
        subscriber.stdout.wait_for("msg1")
        assert subscriber.stop(stop_signal) == 0
        assert subscriber.stdout.text == '[#1] Received on "helloworld"\nmsg1\n\n'


def test_queue_group_shares_messages(cli):
    members = [start_subscriber(cli, "helloworld", "--queue=q1") for _ in range(2)]
    assert "Published 3 messages" in cli("pub", "--count=3", "helloworld", "msg{{Count}}").stderr

    def get_received():
        return sorted(re.findall(r"msg\d", "".join(member.stdout.text for member in members)))

    wait_until(lambda: len(get_received()) >= 3)
    assert [member.stop() for member in members] == [0, 0]
    assert get_received() == ["msg1", "msg2", "msg3"]


def test_one_of_two_responders_replies(cli):
    responders = [
        start_responder(cli, "helloworld", f"reply{n}-我已收到, {{{{Time}}}}") for n in (1, 2)
    ]
    output = cli("request", "helloworld", "msg1").stdout
    assert re.fullmatch(r"\[#1\] Reply after \S+\nreply[12]-我已收到, \d\d?:\d\d[AP]M\n\n", output)
    assert [responder.stop() for responder in responders] == [0, 0]
    assert sum("msg1" in responder.stdout.text for responder in responders) == 1


def test_wildcards(cli):
    east = start_subscriber(cli, "time.*.east", "--raw", "--count=2")
    us = start_subscriber(cli, "time.us.>", "--raw", "--count=2")
    for subject in ["time.us", "time.us.east", "time.us.east.atlanta", "time.eu.east"]:
        cli("pub", subject, subject)
    assert wait_for_output(east) == "time.us.east\ntime.eu.east\n"
    assert wait_for_output(us) == "time.us.east\ntime.us.east.atlanta\n"


def test_special_looking_arguments_are_literal(cli):
    bodies = ["", "sub", "-5", "[1,2]", '{"a":{"b":1}}', "{{ unclosed", "a=b"]
    subscriber = start_subscriber(cli, "[a,b]", "pub", "--json", f"--count={len(bodies) + 1}")
    for body in bodies:
        cli("pub", "[a,b]", body)
    cli("pub", "--", "pub", "--count")
    assert [m["data"] for m in parse_json_lines(wait_for_output(subscriber))] == [
        *bodies,
        "--count",
    ]


def test_placeholders(cli):
    subscriber = start_subscriber(cli, "n.*", "--json", "--count=2")
    body = "{{{Count}}} {{ Unix }} {{UnixNano}} {{TimeStamp}} {{ID}} {{Random 3 5}}"
    cli("pub", "-H", "Number: {{Count}}", "n.{{Count}}", body, "--count=2", "--key=k{{Count}}")
    ids = set()
    for n, message in enumerate(parse_json_lines(wait_for_output(subscriber)), 1):
        assert (message["subject"], message["key"]) == (f"n.{n}", f"k{n}")
        assert message["headers"] == {"Number": str(n)}
        count, unix, nano, stamp, unique, random = message["data"].split()
        assert count == f"{{{n}}}"
        assert abs(int(unix) - time.time()) < TIMEOUT
        assert int(nano) // 10**9 - int(unix) in (0, 1)
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d", stamp)
        assert re.fullmatch(r"\w{3,5}", random)
        ids.add(unique)
    assert len(ids) == 2


def test_stdin_is_published_verbatim(cli):
    data = bytes(range(256)) * 1000 + b"{{Count}}\r\n"
    raw = start_subscriber(cli, "a", "--raw", "--count=1")
    cli("pub", "a", stdin=data)
    assert wait_for_output(raw).encode(errors="surrogateescape") == data + b"\n"


def test_lines_strips_bom_crlf_and_empty_lines(cli):
    subscriber = start_subscriber(cli, "a", "--raw", "--count=3")
    cli("pub", "a", "--lines", stdin=b"\xef\xbb\xbfone\r\n\r\n two \n\n{{Count}}")
    assert wait_for_output(subscriber) == "one\n two \n{{Count}}\n"


def test_line_is_published_before_eof(server, start_cli_process):
    subscription = Subscription(server.pubsub, "a")
    publisher = start_cli_process("pub", "a", "--lines", stdin=subprocess.PIPE)
    publisher.stdin.write(b"first\n")
    publisher.stdin.flush()
    assert next(subscription).data == b"first"


def test_lines_delivers_large_input_completely(cli):
    lines = "".join(f"{n}\n" for n in range(100_000))
    subscriber = start_subscriber(cli, "a", "--raw", "--count=100000")
    cli("pub", "a", "--lines", stdin=lines.encode())
    assert wait_for_output(subscriber) == lines


def test_json_contains_every_field(cli):
    subscriber = start_subscriber(cli, "a", "--json", "--count=2")
    text = 'é "quoted" \\ \n\t\x1b\x7f\x9b 😀'
    flags = ["-H", "A:b:c", "--id=7", "--key=k", "--content-type=text/plain", "--reply=back"]
    assert parse_json_lines(cli("pub", "a", text, "--json", *flags).stdout) == [
        {"subject": "a", "receiver_count": 1, "stored": False, "duplicate": False}
    ]
    cli("pub", "a", stdin=b"\xff\x00")
    output = wait_for_output(subscriber)
    assert not set(output) & set("\x1b\x7f\x9b")
    fields = {"id": "7", "key": "k", "content_type": "text/plain", "reply_to": "back"}
    assert parse_json_lines(output) == [
        {"subject": "a", "data": text, "headers": {"A": "b:c"}, **fields},
        {"subject": "a", "data_base64": "/wA="},
    ]


def test_json_prints_whole_seconds_as_integers(cli):
    output = cli("durable", "create", "d", "a", "--min-backoff=300ms", "--json").stdout
    assert output.startswith('{"name":"d","subjects":["a"],"backlog_count":0,')
    assert '"ack_wait_seconds":30,"max_attempts":10,"min_backoff_seconds":0.3,' in output


def test_timeouts_ignore_wall_clock(server, cli, spawn):
    # With this offset, a wait for a wall-clock deadline lasts an hour longer.
    env = {
        "LD_PRELOAD": str(BIN_DIR / "libwall_clock_shim.so"),
        "WALL_CLOCK_OFFSET_SECONDS": "3600",
        "SUBGATE_SERVER": server.address,
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }
    subscriber = start_subscriber(cli, "a", "--raw", "--count=2")
    cli("pub", "a", "{{Unix}}", "--count=2", "--sleep=10ms", env=env)
    assert int(wait_for_output(subscriber).split()[0]) > time.time() + 3000

    flags = ["--command=exec >&-; sleep 100", "--timeout=500ms"]
    spawn([BIN_DIR / "subgate", "reply", "run", *flags], env).stderr.wait_for("^Listening")
    assert "exceeded" in cli("request", "run", "x", f"--timeout={TIMEOUT}s", check=False).stderr


def test_headers_only(cli):
    subscriber = start_subscriber(cli, "a", "--headers-only", "--count=1")
    cli("pub", "a", "secret", "-H", "B: two\nlines", "-H", "A:1")
    assert wait_for_output(subscriber) == '[#1] Received on "a"\nA: 1\nB: two\\nlines\n\n'


@pytest.mark.parametrize("style", [[], ["--raw"]])
def test_control_characters_are_escaped_on_terminal(server, start_cli_process, terminal, style):
    subscriber = start_cli_process("sub", "a", *style, stdout=terminal[1])
    subscriber.stderr.readline()
    publish(server.pubsub, "a", "\x1b[2J\r\x07\x9bé\t".encode() + b"\xffend")
    assert "\\x1b[2J\\r\\x07\\u009bé\t\\xffend\n".encode() in read_until(terminal[0], b"end\n")


def test_slow_terminal_drops_messages_and_reports_gap(cli, start_cli_process, terminal):
    subscriber = start_cli_process("sub", "a", "--raw", stdout=terminal[1], stderr=terminal[1])
    read_until(terminal[0], b"Subscribing")
    cli("pub", "a", "--count=60", stdin=b"x" * 1_000_000)
    assert b"messages were dropped" in read_until(terminal[0], b"fell behind")
    assert subscriber.poll() is None


def test_long_run_shows_progress_and_stops_on_sigint(start_cli_process, terminal):
    publisher = start_cli_process("pub", "a", "x", "--count=1000", "--sleep=1s", stderr=terminal[1])
    read_until(terminal[0], b"/1000")
    publisher.send_signal(signal.SIGINT)
    assert publisher.wait(TIMEOUT) == 0
    assert re.search(rb"Published \d+ messages? in", read_until(terminal[0], b"\n"))


def test_sub_exits_silently_on_closed_stdout(server, start_cli_process):
    subscriber = start_cli_process("sub", "a", stdout=subprocess.PIPE)
    subscriber.stderr.readline()
    subscriber.stdout.close()
    publish(server.pubsub, "a", b"x")
    assert (subscriber.wait(TIMEOUT), subscriber.stderr.read()) == (0, b"")


def test_sub_reconnects_after_restart_and_reports_gap(server, cli):
    subscriber = start_subscriber(cli, "a", "--raw", "--count=1")
    server.restart()
    subscriber.stderr.wait_for("^Gap: ")
    cli("pub", "a", "after")
    assert wait_for_output(subscriber) == "after\n"


def test_duplicates_are_reported(cli):
    subscriber = start_subscriber(cli, "a", "--raw", "--count=3")
    cli("pub", "a", "1", "--id=1")
    assert "Duplicate" in cli("pub", "a", "1", "--id=1").stderr
    summary = cli("pub", "a", "{{Count}}", "--id={{Count}}", "--count=3").stderr
    assert re.match("Published 2 messages .* skipped 1 duplicate", summary)
    assert wait_for_output(subscriber) == "1\n2\n3\n"


def test_reply_echoes_and_expands_request_placeholder(cli):
    echo = start_responder(cli, "echo", "--echo", "--count=1")
    template = start_responder(cli, "greet", "{{Count}}: hello {{Request}}", "--count=2", "--raw")
    assert cli("request", "echo", "--raw", stdin=b"{{Count}}").stdout == "{{Count}}\n"
    output = cli("request", "greet", "n{{Count}}", "--count=2", "--raw").stdout
    assert output == "1: hello n1\n2: hello n2\n"
    assert echo.wait() == 0
    assert wait_for_output(template) == "n1\nn2\n"


def test_several_replies(cli):
    for name in "ab":
        start_responder(cli, "all", name, "--no-queue")
    assert sorted(cli("request", "all", "", "--replies=2", "--raw").stdout.split()) == ["a", "b"]
    until_timeout = cli("request", "all", "", "--replies=0", "--timeout=2s", "--json").stdout
    assert sorted(m["data"] for m in parse_json_lines(until_timeout)) == ["a", "b"]
    incomplete = cli("request", "all", "", "--replies=3", "--timeout=2s", check=False)
    assert incomplete.returncode == 1
    assert "only 2 of 3 replies" in incomplete.stderr


def test_reply_command_does_not_evaluate_request(cli, tmp_path):
    start_responder(cli, "run.>", "--command", 'printf "%s:" "$SUBGATE_SUBJECT"; tr a-z A-Z')
    body = f"$(touch {tmp_path}/ran); '\"" + "x" * 300_000
    output = cli("request", "run.$(id)", "--raw", stdin=body.encode()).stdout
    assert output == f"run.$(id):{body.upper()}\n"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--command=exit 3"], "exited with 3"),
        (["--command=sleep 100", "--timeout=50ms"], "exceeded"),
        (["--command=exec >&-; sleep 100", "--timeout=50ms"], "exceeded"),
    ],
)
def test_failed_command_fails_request(cli, flags, cause):
    responder = start_responder(cli, "run", *flags)
    result = cli("request", "run", "x", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "RESPONDER_ERROR" in result.stderr
    assert responder.stop() == 0


def test_failures_exit_with_1_and_name_their_reason(cli):
    start_subscriber(cli, "silent")
    oversized = b"x" * 1_100_000
    for args, stdin, cause in [
        (["request", "unrouted", "x"], b"", "NO_RESPONDERS"),
        (["request", "silent", "x", "--timeout=20ms"], b"", "REQUEST_TIMEOUT"),
        (["pub", "a.*", "x"], b"", "INVALID_SUBJECT"),
        (["sub", "a..b"], b"", "INVALID_SUBJECT"),
        (["pub", "a"], oversized, "MESSAGE_TOO_LARGE"),
        (["pub", "a", "--lines"], b"small\n" + oversized, "MESSAGE_TOO_LARGE"),
        (["pub", "a", "x", "--require=receiver"], b"", "NO_RECEIVER"),
        (["pub", "a", "x", "--require=storage", "--count=100000000"], b"", "NOT_STORED"),
    ]:
        result = cli(*args, stdin=stdin, check=False)
        assert (result.returncode, result.stdout) == (1, ""), args
        assert cause in result.stderr
        assert "Subscribing" not in result.stderr


def test_unbounded_input_is_rejected(start_cli_process):
    with open("/dev/zero", "rb") as zeros:
        publisher = start_cli_process("pub", "a", stdin=zeros)
    assert publisher.wait(TIMEOUT) == 1
    assert b"over 64.0 MiB" in publisher.stderr.read()


def test_unreachable_gateway_exits_with_1(tmp_path):
    address = f"unix:{tmp_path}/none"
    result = run_program("subgate", "sub", "a", "--server", address)
    assert result.returncode == 1
    assert f'cannot reach a gateway at "{address}"' in result.stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "subcommand is required"),
        (["pbu"], '"pbu"'),
        (["pub"], "SUBJECT is required"),
        (["pub", "a", "b", "c"], '"c"'),
        (["pub", "a", "b", "--count=0"], "greater than 0"),
        (["pub", "a", "b", "--sleep=5"], "not a duration"),
        (["pub", "a", "b", "-H", "plain"], "NAME:VALUE"),
        (["pub", "a", "b", "-H", "A:1", "-H", "A:2"], "given twice"),
        (["pub", "a", "{{count}}"], 'unknown placeholder "count"'),
        (["pub", "a", "{{Request}}"], 'unknown placeholder "Request"'),
        (["pub", "a", "{{Random 5 1}}"], "MIN <= MAX"),
        (["sub"], "specify a SUBJECT"),
        (["sub", "a", "--count=-1"], "not an integer"),
        (["sub", "a", "--queue=q", "--durable=d"], "excludes"),
        (["reply", "a", "b", "--command=cat"], "excludes"),
        (["bench", "--size=1"], "from 8 bytes"),
        (["bench", "--size=1x"], "not a size"),
    ],
)
def test_usage_error_exits_with_2(tmp_path, args, cause):
    result = run_program("subgate", *args, env={"SUBGATE_SERVER": f"unix:{tmp_path}/none"})
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("flags", "received"),
    [(["--subs=3"], 3003), (["--request"], 1001), (["--request", "--in-flight=64"], 1001)],
)
def test_bench_counts_match_delivered_messages(server, cli, flags, received):
    watcher = Subscription(server.pubsub, "load", overflow="OVERFLOW_DROP_OLDEST")
    command = ["bench", "load", "--clients=2", "--msgs=1001", "--size=1KiB", "--json", *flags]
    [report] = parse_json_lines(cli(*command).stdout)
    assert (report["sent"], report["received"]) == (1001, received)
    assert 0 < report["latency_p50_seconds"] <= report["latency_max_seconds"]
    publish(server.pubsub, "load", b"end")
    assert [len(body) for body in watcher.read_payloads_until(b"end")] == [1024] * 1001


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("pub_sub", "time.us.east: 09:00\ntime.eu.east: 16:00\n"),
        ("request_reply", "Hello, Ada\n"),
        ("durable_worker", "stored tea\nduplicate tea\nstored cake\nbilled tea\nbilled cake\n"),
    ],
)
def test_the_examples_run(server, name, output):
    result = run_program(f"example-{name}", server.address)
    assert (result.returncode, result.stdout, result.stderr) == (0, output, "")


def test_misspelled_command_or_flag_suggests_nearest_name(cli):
    for arguments, nearest in [(["durabel"], "durable"), (["sub", "a", "--qeue=q"], "--queue")]:
        result = cli(*arguments, check=False)
        assert result.returncode == 2
        assert f"did you mean {nearest}?" in result.stderr

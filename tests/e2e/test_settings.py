"""Flags, variables and the settings file, and start-up failures."""

import os
import re
import socket

import pytest
from calls import Subscription, expect_rpc_error, publish
from programs import run_program
from stubs import ROOT, admin_pb

SETTINGS_FILE = """\
# A comment.
grpc_listen:
  - 127.0.0.1:1
  - unix:/run/subgate.sock
max_message_size: 2MiB  # Another.
drain_time: 45s
durables:
  - name: billing
    subjects: [orders.*, "refunds.>"]
    retention: 7d
"""


@pytest.fixture
def check_settings(tmp_path):
    """check_settings(*flags, file=TEXT, VARIABLE=value) runs --check-config."""

    def check_config(*flags, file=None, **variables):
        if file is not None:
            (tmp_path / "s.yaml").write_bytes(file if isinstance(file, bytes) else file.encode())
            flags += (f"--config={tmp_path / 's.yaml'}",)
        env = {"HOME": "/home/ada", "XDG_STATE_HOME": ""} | variables
        return run_program("subgate-server", "--check-config", *flags, env=env)

    return check_config


def get_setting(result, key):
    assert result.returncode == 0, result.stderr
    return re.search(rf"^{key}:(.*(\n .*)*)", result.stdout, re.MULTILINE)[1].split()


def assert_exit_error(result, *expected_phrases, code=2):
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    for phrase in expected_phrases:
        assert phrase in result.stderr.splitlines()[-1]


def test_defaults_are_local_and_independent_of_the_working_directory(check_settings):
    result = check_settings()
    assert get_setting(result, "grpc_listen") == ["-", "127.0.0.1:50051"]
    assert get_setting(result, "admin_listen") == ["127.0.0.1:9464"]
    assert get_setting(result, "data_dir") == ["/home/ada/.local/state/subgate"]
    assert 1 <= int(*get_setting(result, "threads")) <= len(os.sched_getaffinity(0))
    assert get_setting(check_settings(XDG_STATE_HOME="/state"), "data_dir") == ["/state/subgate"]
    assert get_setting(check_settings("--data-dir=~/x"), "data_dir") == ["/home/ada/x"]
    assert_exit_error(check_settings(HOME="", XDG_STATE_HOME="relative"), "--data-dir")


def test_precedence_is_flag_then_variable_then_file(check_settings):
    variables = {"SUBGATE_DRAIN_TIME": "2s", "SUBGATE_GRPC_LISTEN": "localhost:2, [::1]:3"}
    assert get_setting(check_settings(file=SETTINGS_FILE, SUBGATE_DRAIN_TIME=""), "drain_time") == [
        "45s"
    ]
    result = check_settings(file=SETTINGS_FILE, **variables)
    assert get_setting(result, "drain_time") == ["2s"]
    assert get_setting(result, "grpc_listen") == ["-", "localhost:2", "-", '"[::1]:3"']
    flags = ["--drain-time", "3s", "--grpc-listen=unix:a,b", "--grpc-listen", "[::1]:4"]
    result = check_settings(*flags, file=SETTINGS_FILE, **variables)
    assert get_setting(result, "drain_time") == ["3s"]
    assert get_setting(result, "grpc_listen") == ["-", "unix:a,b", "-", '"[::1]:4"']
    result = check_settings("--allow-anonymous=false", SUBGATE_ALLOW_ANONYMOUS="true")
    assert get_setting(result, "allow_anonymous") == ["false"]


def test_printed_settings_round_trip(check_settings, tmp_path):
    printed = check_settings(
        "--allow-anonymous", "--memory-budget=123456789", file=SETTINGS_FILE
    ).stdout
    assert "retention: 168h" in printed
    (tmp_path / "printed.yaml").write_text(printed)
    assert check_settings(SUBGATE_CONFIG=str(tmp_path / "printed.yaml")).stdout == printed


def test_file_encodings_and_line_endings_are_accepted(check_settings):
    expected = check_settings(file=SETTINGS_FILE).stdout
    windows = SETTINGS_FILE.replace("\n", "\r\n")
    for file in [
        windows,
        SETTINGS_FILE.replace("\n", "\r"),
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        "---\n" + SETTINGS_FILE.replace("\n", "  \n\n").rstrip(),
        SETTINGS_FILE.replace("drain_time: 45s", 'drain-time: "45 s"').replace("2MiB", "2 mib"),
    ]:
        assert check_settings(file=file).stdout == expected, file
    for empty in ["", "# Nothing yet.\n", "durables:\n"]:
        assert check_settings(file=empty).stdout == check_settings().stdout


def test_default_limits_are_derived_from_max_memory(check_settings):
    result = check_settings("--max-memory=512MiB", file="store_memory: 160MiB\n")
    expected = {"memory_budget": "128MiB", "store_memory": "160MiB", "max_connections": "4096"}
    assert {key: get_setting(result, key)[0] for key in expected} == expected


def test_sizes_have_units(check_settings):
    sizes = {"2048": "2KiB", "10MB": "10MB", "10 MiB": "10MiB", "1.5GiB": "1536MiB", "2Gi": "2GiB"}
    for text, size in sizes.items():
        assert get_setting(check_settings(f"--subscriber-buffer={text}"), "subscriber_buffer") == [
            size
        ]


@pytest.mark.parametrize(
    ("flag", "expected_phrases"),
    [
        ("--grpc-listne=x", ["did you mean --grpc-listen?"]),
        ("serve", ['"serve"', "--help"]),
        ("--threads", ["--threads"]),
        ("--threads=0", ["--threads", "from 1 to 1024"]),
        ("--threads=2.5", ["--threads", "whole number"]),
        ("--drain-time=20", ["--drain-time", "unit"]),
        ("--drain-time=inf", ["out of range"]),
        ("--memory-budget=lots", ["--memory-budget", '"lots" is not a size']),
        ("--memory-budget=1,5GiB", ["not a size"]),
        ("--memory-budget=99999999999TB", ["out of range"]),
        ("--memory-budget=2MiB", ["--max-batch-size 4MiB", "--memory-budget 2MiB"]),
        ("--memory-budget=1000TB", ["--store-memory", "three quarters of --max-memory"]),
        ("--max-message-size=8MiB", ["--max-batch-size"]),
        ("--log-format=xml", ["text, json"]),
        ("--allow-anonymous=perhaps", ["true or false"]),
        ("--grpc-listen=50051", ["HOST:PORT"]),
        ("--grpc-listen=127.0.0.1:70000", ["HOST:PORT"]),
        ("--grpc-listen=::1:50051", ["[::1]"]),
        ("--admin-listen=unix:x", ["--admin-listen", "HOST:PORT"]),
        ("--config=/no/such.yaml", ["/no/such.yaml", "No such file"]),
        ("--websub-deny-network=10.0.0.0/33", ["--websub-deny-network", "CIDR"]),
        ("--websub-proxy=socks5://127.0.0.1:1", ["--websub-proxy", "http://HOST:PORT"]),
        ("--config=/", ["Is a directory"]),
    ],
)
def test_invalid_flag_error_names_the_cause(check_settings, flag, expected_phrases):
    assert_exit_error(check_settings(flag), *expected_phrases)


def test_invalid_variable_fails_and_misspelled_variable_warns(check_settings):
    assert_exit_error(check_settings(SUBGATE_THREADS="many"), "SUBGATE_THREADS", '"many"')
    result = check_settings(
        SUBGATE_DATADIR="/x", SUBGATE_SERVER="a:1", SUBGATE_PORT="tcp://10.0.0.1:1"
    )
    [warning] = result.stderr.splitlines()
    assert result.returncode == 0
    assert "did you mean SUBGATE_DATA_DIR?" in warning


@pytest.mark.parametrize(
    ("file", "expected_phrases"),
    [
        (
            SETTINGS_FILE.replace("drain_time", "drian_time"),
            ["s.yaml:6:", "did you mean drain_time?"],
        ),
        (SETTINGS_FILE.replace("retention", "colour"), [":10:", '"colour"', "ack_wait"]),
        (SETTINGS_FILE.replace("45s", "soon"), [":6:", "drain_time", '"soon"']),
        (SETTINGS_FILE.replace(" 45s", ""), [":6:", "no value"]),
        (SETTINGS_FILE.replace("45s", "[1s, 2s]"), [":6:", "one value"]),
        (SETTINGS_FILE.replace("orders.*", "orders..eu"), [":9:", "empty token"]),
        (SETTINGS_FILE + "drain-time: 1s\n", [":11:", "twice"]),
        (SETTINGS_FILE + "  - {name: billing, subjects: a}\n", [":11:", "twice"]),
        (SETTINGS_FILE + "  - name: audit\n", [":11:", "needs subjects"]),
        (SETTINGS_FILE + "  - subjects: a\n", [":11:", "needs a name"]),
        (SETTINGS_FILE + "    min_backoff: 1h\n", ['"billing"', "max_backoff"]),
        (SETTINGS_FILE + "---\nthreads: 1\n", [":11:", "---"]),
        ("durables:\n  name: billing\n", [":1:", "list"]),
        (SETTINGS_FILE.replace("  - name", "\t- name"), [":8:", "tabs"]),
        ("threads=4\n", [":1:", "key: value"]),
        ("threads: [1\n", ["not valid YAML"]),
        ('data_dir: "\\\x1b"\n', ["not valid YAML", "\\x1b"]),
        (",", [":1:"]),
        pytest.param("[" * 100_000, ["not valid YAML"], id="deep"),
        pytest.param("#" * (5 << 20), ["larger than 4MiB"], id="huge"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "file",
)
def test_invalid_file_error_names_line_and_cause(check_settings, file, expected_phrases):
    assert_exit_error(check_settings(file=file), *expected_phrases)


def test_non_local_address_requires_allow_anonymous(check_settings):
    for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.0.0.1.example.com:1", "0:1"]:
        flags = ["--grpc-listen=127.0.0.1:1", f"--grpc-listen={address}"]
        assert_exit_error(check_settings(*flags), address, "--allow-anonymous")
        assert check_settings(*flags, "--allow-anonymous").returncode == 0
    for address in ["127.8.9.1:1", "[::1]:1", "localhost:1", "unix:/x"]:
        assert check_settings(f"--grpc-listen={address}").returncode == 0


def test_version_and_help_ignore_invalid_settings():
    env = {"SUBGATE_THREADS": "many"}
    version = run_program("subgate-server", "--version", env=env)
    assert re.fullmatch(r"subgate-server \d+\.\d+\.\d+\n", version.stdout)
    assert "[127.0.0.1:50051]" in run_program("subgate-server", "--help", env=env).stdout


def test_docs_list_every_flag():
    help_text = run_program("subgate-server", "--help").stdout
    flags = set(re.findall(r"^ {2,10}(--[a-z-]+)", help_text, re.MULTILINE))
    docs = (ROOT / "docs/settings.md").read_text()
    assert "--grpc-listen" in flags
    assert flags == set(re.findall(r"^\| `(--[a-z-]+)", docs, re.MULTILINE)) - {"--help"}


def run_second_server(server, tmp_path, **overrides):
    """Runs a server with its own ports and data directory, except for `overrides`."""
    settings = {f"{name}-listen": "127.0.0.1:0" for name in server.LISTENERS}
    settings |= {"data-dir": tmp_path / "data"}
    settings |= {name.replace("_", "-"): value for name, value in overrides.items()}
    return run_program("subgate-server", *(f"--{name}={value}" for name, value in settings.items()))


@pytest.mark.parametrize("name", ["grpc", "admin"])
def test_startup_fails_if_port_is_in_use(server, tmp_path, name):
    [address] = server.listeners[name]
    result = run_second_server(server, tmp_path, **{f"{name}_listen": address})
    assert_exit_error(result, f"--{name}-listen", address, "in use", code=1)


def test_startup_fails_if_unix_socket_is_in_use(server, tmp_path):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(tmp_path / "s"))
        other.listen()
        result = run_second_server(server, tmp_path, grpc_listen=f"unix:{tmp_path / 's'}")
    assert_exit_error(result, "--grpc-listen", "in use", code=1)


def test_startup_fails_if_data_directory_is_unusable(server, tmp_path):
    (tmp_path / "file").touch()
    for directory in (server.data_dir, tmp_path / "file/data"):
        result = run_second_server(server, tmp_path, data_dir=directory)
        assert_exit_error(result, "--data-dir", str(directory), code=1)


def test_limits_take_effect(start_server):
    server = start_server(
        "--max-message-size=3MiB",
        env={"SUBGATE_MAX_BATCH_MESSAGES": "2"},
        config="max_patterns: 1\nmemory_budget: 64MiB\n",
    )
    subscriber = Subscription(server.pubsub, "a")
    publish(server.pubsub, "a", bytes(2 << 20))
    assert len(next(subscriber).data) == 2 << 20
    with expect_rpc_error("RESOURCE_EXHAUSTED", "BATCH_TOO_LARGE"):
        publish(server.pubsub, "a", b"", b"", b"")
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED"):
        Subscription(server.pubsub, "a", "b")
    assert server.get_metric("subgate_memory_budget_bytes") == 64 << 20


def test_declared_durable_matches_the_file_and_keeps_its_backlog(start_server):
    def get_billing_durable():
        return server.admin.GetDurable(admin_pb.GetDurableRequest(name="billing")).durable

    declaration = "durables:\n- name: billing\n  subjects: orders.*\n"
    server = start_server(config=declaration + "  max_attempts: 3\n  when_full: DROP_OLDEST\n")
    assert publish(server.pubsub, "orders.eu", b"kept")[0].stored
    config = get_billing_durable().config
    assert (config.max_attempts, config.when_full) == (3, admin_pb.WHEN_FULL_DROP_OLDEST)

    server.config = declaration.replace("orders.*", "[orders.*, refunds]") + "  ack_wait: 1m\n"
    server.restart()
    config = get_billing_durable().config
    assert sorted(config.subjects) == ["orders.*", "refunds"]
    assert (config.max_attempts, config.ack_wait.seconds) == (10, 60)

    server.config = None
    assert next(Subscription(server.restart().pubsub, durable="billing")).data == b"kept"

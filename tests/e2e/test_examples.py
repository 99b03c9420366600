"""The programs of client/examples in Python, Go, Java and TypeScript, against each other."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from calls import publish
from certificates import Authority
from identities import create_identity_stubs, get_token, make_identity_settings
from programs import BIN_DIR, wait_until
from stubs import ROOT, admin_pb

pytestmark = pytest.mark.external

EXAMPLES = ROOT / "client/examples"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "subgate"
JAVA = EXAMPLES / "java/target"
# These options reduce the JVM's start-up time.
JVM = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{JAVA}/classes:{JAVA}/lib/*"]
COMMANDS = {
    "python": lambda name: [CACHE / "examples/bin/python", EXAMPLES / f"python/{name}.py"],
    "go": lambda name: [EXAMPLES / f"go/bin/{name}"],
    "java": lambda name: [*JVM, f"example.{name.title()}"],
    "typescript": lambda name: ["node", EXAMPLES / f"typescript/src/{name}.ts"],
}
LANGUAGES = list(COMMANDS)
# Each language is once the sender and once the receiver.
for_language_pairs = pytest.mark.parametrize(
    ("sender", "receiver"), list(zip(LANGUAGES, LANGUAGES[1:] + LANGUAGES[:1], strict=True))
)
IDENTITY = {"publish": [">"], "subscribe": ["shop.>"]}


class Examples:
    def __init__(self, spawn, **env):
        self._spawn = spawn
        self.env = {"LC_ALL": "C.UTF-8", "SUBGATE_TOKEN": get_token("shop"), **env}

    def start(self, language, name, *args):
        return self._spawn([*COMMANDS[language](name), *args], self.env)

    def start_subscriber(self, *command):
        process = self.start(*command)
        process.stderr.wait_for("^subscribed$")
        return process

    def run(self, *command):
        process = self.start(*command)
        assert process.wait() == 0, process.stderr.text
        return process.stdout.text

    def run_expecting_failure(self, *command):
        process = self.start(*command)
        assert process.wait() == 1, process.stderr.text
        return process.stderr.text


@pytest.fixture
def server(start_server, tmp_path):
    """A server that requires the token on every call."""
    return start_server(config=make_identity_settings(tmp_path, shop=IDENTITY))


@pytest.fixture
def examples(server, spawn):
    return Examples(spawn, SUBGATE_SERVER=server.address)


@for_language_pairs
def test_subscriber_reconnects_after_restart(server, examples, sender, receiver):
    subscriber = examples.start_subscriber(receiver, "subscribe", "shop.*.east", "shop.news")
    output = examples.run(sender, "publish", "shop.us.east", "tea", "crème brûlée")
    assert output == "receivers: 1\n" * 2
    subscriber.stdout.wait_for("brûlée\n")

    server.restart()
    subscriber.stderr.wait_for("(?s)^subscribing again after .*^subscribed$")
    publish(create_identity_stubs(server, "shop"), "shop.news", b"back")
    subscriber.stdout.wait_for("back\n")
    lines = ["shop.us.east: tea", "shop.us.east: crème brûlée", "shop.news: back"]
    assert subscriber.stdout.text.splitlines() == lines


@for_language_pairs
def test_request_returns_reply_or_responder_error(server, examples, sender, receiver):
    responder = examples.start_subscriber(receiver, "reply", "shop.greet")
    publish(
        create_identity_stubs(server, "shop"), "shop.greet", b"a plain message without reply_to"
    )
    assert examples.run(sender, "request", "shop.greet", "Zoë") == "hello, Zoë\n"
    error = examples.run_expecting_failure(sender, "request", "shop.greet", "")
    assert "RESPONDER_ERROR: a name has 1 to 100 bytes\n" in error
    assert responder.stderr.text.count("subscribed") == 1


@for_language_pairs
def test_consumer_acknowledges_and_rejects_after_sigkill(server, examples, sender, receiver):
    def get_durable():
        request = admin_pb.GetDurableRequest(name="billing")
        return create_identity_stubs(server, "shop").GetDurable(request).durable

    consumer = examples.start_subscriber(receiver, "consume", "billing", "shop.>")
    server.restart(kill=True)
    assert examples.run(sender, "publish", "shop.orders", "tea", "", "cake") == "stored\n" * 3
    consumer.stdout.wait_for("cake\n")
    wait_until(lambda: get_durable().backlog_count == 0)
    assert consumer.stdout.text == "shop.orders: tea\nshop.orders: cake\n"
    request = admin_pb.ListDeadLettersRequest(durable="billing")
    [dead_letter] = create_identity_stubs(server, "shop").ListDeadLetters(request).dead_letters
    assert (dead_letter.message.data, dead_letter.reason) == (b"", "it is empty")


@pytest.mark.parametrize("language", LANGUAGES)
def test_permission_denied_over_tls_ends_subscriber(start_server, spawn, tmp_path, language):
    authority = Authority(tmp_path)
    certificate, key = authority.issue_for_server()
    flags = [f"--tls-cert={certificate}", f"--tls-key={key}"]
    server = start_server(*flags, config=make_identity_settings(tmp_path, shop=IDENTITY))
    address = server.address.replace("127.0.0.1", "localhost")
    examples = Examples(spawn, SUBGATE_SERVER=address, SUBGATE_TLS_CA=str(authority.path))
    assert "PERMISSION_DENIED: " in examples.run_expecting_failure(language, "subscribe", "bank.>")


def test_benchmark_runs_in_every_language():
    options = ["--system=subgate", "--repeat=1", "--seconds=0.02", f"--bin-dir={BIN_DIR}", "--json"]
    command = [sys.executable, ROOT / "tests/benchmarks/run.py", *options, "lang-*"]
    figures = json.loads(subprocess.check_output(command))["figures"]
    assert len(figures) >= len(LANGUAGES)
    assert all("subgate" in figure["medians"] for figure in figures)

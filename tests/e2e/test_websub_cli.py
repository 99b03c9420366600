"""`subgate websub`, and the weather example."""

import json
import os
import re
import signal
import sys

from calls import publish
from programs import BIN_DIR, wait_until
from stubs import ROOT
from web import (
    Response,
    compute_signature,
    get_base_url,
    list_callbacks,
    list_follows,
    subscribe,
    wait_for_state,
)

WEATHER = ROOT / "client/examples/weather"


def test_add_prints_generated_secret_once_or_reads_secret_from_stdin(server, cli, web):
    secret = re.search(r"Secret +(\S+)", cli("websub", "add", "a", web.url, "-H", "K: v").stdout)[1]
    publish(server.pubsub, "a", b"x")
    headers = web.wait_for_post().headers
    assert (headers["X-Hub-Signature"], headers["K"]) == (compute_signature(secret, b"x"), "v")

    again = cli("websub", "add", "a", web.url, "--secret=-", "--concurrency=2", stdin=b"mine\r\n")
    assert "Secret" not in again.stdout
    publish(server.pubsub, "a", b"y")
    assert wait_until(lambda: (post := web.wait_for_post()).body == b"y" and post).headers[
        "X-Hub-Signature"
    ] == compute_signature("mine", b"y")
    assert cli("websub", "add", "a", web.url, "--secret=-", check=False).returncode == 2
    rotated = re.search(
        r"Secret +(\S+)", cli("websub", "add", "a", web.url, "--rotate-secret").stdout
    )
    assert rotated[1] != secret


def test_list_shows_callbacks_and_follows_without_secrets(server, cli, web):
    assert "No callbacks" in cli("websub", "list").stderr
    url = web.url.replace("//", "//me:hush-1@") + "/path?key=hush-2"
    subscribe(server, "sub", url, secret="hush-3", lease_seconds=600)
    web.on_get = web.on_post = lambda request: Response(500, b"out of order")
    cli("websub", "add", "hook", url, "--secret=hush-5", "-H", "Key: hush-6")
    cli("websub", "follow", url, "feed", "-H", "Key: hush-7", "--interval=1h")
    publish(server.pubsub, "hook", b"1", b"2")
    wait_for_state(list_follows, server, "FAILING")
    wait_until(lambda: any(callback.last_error for callback in list_callbacks(server)))

    table, lines = cli("websub", "list").stdout, cli("websub", "list", "--json").stdout
    shown = re.escape(web.url + "/path?...")
    assert re.search(rf"webhook-\w+ +hook +{shown} +failing +- +2 +0 +HTTP status 500", table)
    assert re.search(rf"websub-\w+ +sub +{shown} +active +\d+m", table)
    assert re.search(rf"follow-\w+ +feed +{shown} +failing .*cannot fetch the URL", table)
    durables = cli("durable", "list", "--json").stdout
    assert "hush" not in table + lines + durables + server.log.text + server.get("/metrics")[1]

    for line in lines.splitlines():
        cli("websub", "remove", json.loads(line)["id"])
    assert cli("websub", "list", "--json").stdout == ""
    assert "there is no callback" in cli("websub", "rm", "none", check=False).stderr


def test_weather_example_runs_and_exits_cleanly_on_sigint(spawn):
    ports = ["--hub-port=0", "--receiver-port=0"]
    example = spawn([sys.executable, WEATHER / "run", f"--bin={BIN_DIR}", *ports, "--interval=0.1"])
    try:
        example.stdout.wait_for(r"(?s)Alert: [^\n]*Colombo.*Alert: [^\n]*Colombo")
    finally:
        assert example.stop(signal.SIGINT) == 0, example.stderr.text
    assert "Verified: unsubscribe Colombo" in example.stdout.text
    assert "Traceback" not in example.stderr.text


def test_weather_producer_polls_api_only_while_subscribed(server, spawn, web):
    web.on_get = lambda request: Response(body=f"Fog in {request.query['q']}\n".encode())
    hub = f"--hub={get_base_url(server)}/hub"
    receivers = [
        spawn([sys.executable, WEATHER / "receiver.py", "New York", hub, "--port=0"]) for _ in "ab"
    ]
    wait_until(lambda: len(list_callbacks(server)) == 2)
    producer = spawn(
        [
            sys.executable,
            WEATHER / "producer.py",
            "--interval=0.1",
            f"--api={web.url}/?q={{place}}",
        ],
        env={"SUBGATE_SERVER": server.address, "PATH": f"{BIN_DIR}:{os.environ['PATH']}"},
    )
    try:
        for receiver in receivers:
            receiver.stdout.wait_for('Alert: "Fog in New York"')
            assert "No subscribers" not in producer.stdout.text
            assert receiver.stop() == 0
        producer.stdout.wait_for("No subscribers for 'New York'")
    finally:
        producer.stop()

"""Signed WebSub deliveries to nginx, which also counts them."""

import http.client
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import servers
from model import SUBGATE, BenchError, Metrics, MetricSpec, Row, RunContext
from servers import HOST, Server

CALLBACK_COUNT = 64
BODY = b"x" * 1024
FAN_OUT_COUNT = 10_000
TIMEOUT_SECONDS = 60

FLASK_HUB = Path(__file__).parents[1] / "e2e/peers/flask_hub.py"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "subgate"

# /logged adds a byte to a file for each POST. A rate limit blocks the POSTs to /hang.
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events { worker_connections 16000; }
http {
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  log_format byte '';
  limit_req_zone $server_port zone=slow:1m rate=1r/m;
  server {
    listen ADDRESS backlog=4096;
    if ($args ~ "hub.challenge=([0-9a-z-]+)") { return 200 $1; }
    location / { return 204; }
    location /logged { access_log posts.log byte; return 204; }
    location /hang { limit_req zone=slow burst=100000; }
    location = /status { stub_status; }
  }
}
"""


def start_nginx(context: RunContext) -> AbstractContextManager[Server]:
    ports = servers.find_free_ports(1)
    config = context.directory / "nginx.conf"
    config.write_text(NGINX_CONFIG.replace("ADDRESS", f"{HOST}:{ports[0]}"))
    command = ["nginx", "-e", "stderr", "-p", str(context.directory), "-c", str(config)]
    return servers.start_server(context, ["prlimit", "--nofile=16384:", *command], ports)


def send_requests(port: int, path: str, bodies: Iterable[bytes | None] = (None,)) -> str:
    """GETs the path, or POSTs each body on one connection. Returns the last response body."""
    text = ""
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    with closing(http.client.HTTPConnection(HOST, port, TIMEOUT_SECONDS)) as connection:
        for body in bodies:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
            if response.status // 100 != 2:
                raise BenchError(f"{path} returned HTTP status {response.status}: {text}")
    return text


def wait_until(description: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"timed out waiting for {description}")
        time.sleep(0.01)


class RequestCounter:
    """Counts nginx's requests since construction, without this object's own status requests."""

    def __init__(self, receiver: Server) -> None:
        self._port = receiver.ports[0]
        self._excluded_count = self._read_total()

    def read_count(self) -> int:
        self._excluded_count += 1
        return self._read_total() - self._excluded_count

    def _read_total(self) -> int:
        return int(send_requests(self._port, "/status").splitlines()[2].split()[2])


def subscribe(hub_port: int, topic: str, receiver: Server, paths: Sequence[str]) -> None:
    form = {"hub.mode": "subscribe", "hub.topic": topic}
    callbacks = (f"http://{HOST}:{receiver.ports[0]}{path}" for path in paths)
    forms = (form | {"hub.callback": url, "hub.secret": url} for url in callbacks)
    send_requests(hub_port, "/hub", (urlencode(fields).encode() for fields in forms))


def get_metric(gateway: Server, series: str) -> int:
    page = send_requests(gateway.ports[servers.LISTENERS.index("admin")], "/metrics")
    return round(float(page.partition(f"\n{series} ")[2].split()[0]))


@contextmanager
def start_hub_with_callbacks(
    context: RunContext, receiver: Server, paths: Sequence[str]
) -> Iterator[Server]:
    with servers.start_subgate(context) as gateway:
        series = 'subgate_websub_verifications_total{result="verified"}'
        # In batches that stay within the hub's limit of pending verifications.
        for start in range(0, len(paths), 1000):
            batch = paths[start : start + 1000]
            subscribe(gateway.ports[servers.LISTENERS.index("http")], "news", receiver, batch)
            expected_count = start + len(batch)
            wait_until(
                "verifications", partial(lambda n: get_metric(gateway, series) == n, expected_count)
            )
        yield gateway


def measure_subgate(context: RunContext) -> Metrics:
    """From the start of the publisher until nginx has received the last POST."""
    message_count = max(1, round(2000 * context.seconds))
    paths = [f"/{i}" for i in range(CALLBACK_COUNT)]
    with (
        start_nginx(context) as receiver,
        start_hub_with_callbacks(context, receiver, paths) as gateway,
    ):
        counter = RequestCounter(receiver)
        publish_command = [
            str(context.bin_dir / "subgate"),
            "-s",
            f"{HOST}:{gateway.ports[0]}",
            "pub",
            "news",
        ]
        start = time.monotonic()
        subprocess.run(
            [*publish_command, f"--count={message_count}"],
            input=BODY,
            capture_output=True,
            check=True,
        )
        wait_until("deliveries", lambda: counter.read_count() >= message_count * CALLBACK_COUNT)
        elapsed = time.monotonic() - start
        if get_metric(gateway, 'subgate_websub_deliveries_total{result="failed"}'):
            raise BenchError("some deliveries failed")
        return {"rate": message_count * CALLBACK_COUNT / elapsed}


def measure_wrk(context: RunContext) -> Metrics:
    script = context.directory / "post.lua"
    script.write_text(f'wrk.method = "POST"\nwrk.body = "{BODY.decode()}"\n')
    with start_nginx(context) as receiver:
        options = [
            "-t1",
            f"-c{CALLBACK_COUNT}",
            f"-d{max(1, round(context.seconds))}s",
            f"-s{script}",
        ]
        command = ["wrk", *options, f"http://{HOST}:{receiver.ports[0]}/0"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate = re.search(r"Requests/sec: +(\S+)", report)
    if not rate or "Non-2xx" in report or "errors" in report:
        raise BenchError(f"wrk failed: {report}")
    return {"rate": float(rate[1])}


def measure_flask(context: RunContext) -> Metrics:
    message_count = max(2, round(16 * context.seconds))
    [port] = servers.find_free_ports(1)
    command = [
        str(CACHE / "flask-websub/bin/python"),
        str(FLASK_HUB),
        str(port),
        str(context.directory),
    ]
    with start_nginx(context) as receiver, servers.start_server(context, command, [port]):
        subscribe(
            port, f"http://{HOST}:{port}/topic", receiver, [f"/{i}" for i in range(CALLBACK_COUNT)]
        )
        counter = RequestCounter(receiver)
        start = time.monotonic()
        with ThreadPoolExecutor(2) as publishers:
            list(publishers.map(partial(send_requests, port, "/topic"), [[BODY]] * message_count))
        wait_until("deliveries", lambda: counter.read_count() >= message_count * CALLBACK_COUNT)
        return {"rate": message_count * CALLBACK_COUNT / (time.monotonic() - start)}


def measure_fan_out(hang_every: int | None, context: RunContext) -> Metrics:
    """From the start of the publish until the last healthy callback has responded."""
    blocked_indexes = range(0, FAN_OUT_COUNT, hang_every) if hang_every else range(0)
    paths = [f"/{'hang' if i in blocked_indexes else 'logged'}/{i}" for i in range(FAN_OUT_COUNT)]
    with (
        start_nginx(context) as receiver,
        start_hub_with_callbacks(context, receiver, paths) as gateway,
    ):
        log = context.directory / "posts.log"
        start = time.monotonic()
        send_requests(gateway.ports[servers.LISTENERS.index("http")], "/topics/news", [BODY * 8])
        wait_until("deliveries", lambda: log.stat().st_size >= FAN_OUT_COUNT - len(blocked_indexes))
        elapsed = time.monotonic() - start
        # The rate limit lets the first request pass.
        if (
            int(send_requests(receiver.ports[0], "/status").split()[-3])
            < len(blocked_indexes) * 0.9
        ):
            raise BenchError("fewer than 90% of the /hang requests are blocked")
        return {"time_us": elapsed * 1e6}


DELIVERIES = f"Signed 1 KiB WebSub deliveries to {CALLBACK_COUNT} callbacks"
ROWS = [
    Row(
        "websub",
        {SUBGATE: measure_subgate, "wrk": measure_wrk, "flask": measure_flask},
        [
            MetricSpec(f"{DELIVERIES}, beside wrk's POSTs", ratio=0.5, baseline="wrk"),
            MetricSpec("The same, beside the Flask-WebSub hub", ratio=10, baseline="flask"),
        ],
    ),
    Row(
        "websub-10k",
        {SUBGATE: partial(measure_fan_out, None)},
        [MetricSpec("One 8 KiB message to 10,000 callbacks", "time_us", bound=2e6)],
    ),
    Row(
        "websub-hung",
        {SUBGATE: partial(measure_fan_out, 10)},
        [MetricSpec("The same, to the healthy ones while a tenth hang", "time_us", bound=2e6)],
    ),
]

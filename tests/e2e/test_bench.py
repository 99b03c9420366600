"""The benchmark's arithmetic and checks. No test depends on speed."""

import json
import os
import socketserver
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from programs import BIN_DIR

BENCH = Path(__file__).resolve().parents[1] / "benchmarks"
sys.path.append(str(BENCH))

import chart  # noqa: E402
import report  # noqa: E402
from model import MetricSpec, Row  # noqa: E402

# The sanitizer build has no driver, and runs no test with this mark.
needs_driver = pytest.mark.external


def evaluate_samples(spec, **values):
    row = Row("row", dict.fromkeys(["subgate", "nats", "redis"]), [spec])
    runs = {system: [{spec.metric: v} for v in repeats] for system, repeats in values.items()}
    return report.evaluate_metric(row, spec, runs)


@pytest.mark.parametrize(
    ("spec", "ratio", "is_target_met"),
    [
        (MetricSpec("", ratio=3), 3, True),
        (MetricSpec("", ratio=3.1), 3, False),
        (MetricSpec("", ratio=4, baseline="nats"), 6, True),
        (MetricSpec("", "p50_us", ratio=5), 6, False),
        (MetricSpec("", "idle_bytes", bound=12), 6, True),
        (MetricSpec("", bound=13), 3, False),
        (MetricSpec(""), 3, None),
    ],
)
def test_medians_are_compared_with_the_best_peer(spec, ratio, is_target_met):
    line = evaluate_samples(spec, subgate=[1, 12, 90], nats=[2, 2, 50], redis=[4, 3, 5])
    assert (line.ratio, line.is_target_met) == (ratio, is_target_met)


def test_target_is_not_evaluated_when_a_peer_is_missing():
    assert evaluate_samples(MetricSpec("", ratio=2), subgate=[9], nats=[1]).is_target_met is None


def test_chart_has_a_bar_for_each_rate_in_descending_order():
    lines = [
        evaluate_samples(MetricSpec("a < b"), subgate=[1], nats=[2]),
        evaluate_samples(MetricSpec("a cost", "p50_us"), subgate=[1], nats=[2]),
        evaluate_samples(MetricSpec("faster"), subgate=[6], redis=[2]),
    ]
    texts = [part.text for part in ElementTree.fromstring(chart.render_svg(lines)) if part.text]
    assert texts[-4:] == ["faster", "3.0x", "a < b", "0.5x"]


def test_json_output_has_stable_keys():
    line = evaluate_samples(MetricSpec("title", ratio=2, baseline="nats"), subgate=[6], nats=[2])
    [result] = json.loads(report.format_json({}, [line], {}))["figures"]
    assert (result["figure"]["against"], result["ratio"], result["met"]) == ("nats", 3, True)


@needs_driver
def test_every_kind_of_workload_runs():
    rows = ["wildcards", "queue", "churn", "stub-*", "request*", "latency-1k", "store*", "consume"]
    rows += ["tls-1to1", "access-wildcards", "cluster-1to1", "cluster-window"]
    rows += ["mixed", "headers", "live-durable", "storm", "unix", "unary-publish", "cli-pipe"]
    options = ["--system=subgate", "--repeat=1", "--seconds=0.05", f"--bin-dir={BIN_DIR}", "--json"]
    output = subprocess.check_output([sys.executable, BENCH / "run.py", *options, *rows])
    results = json.loads(output)["figures"]
    assert results
    assert all("subgate" in result["medians"] for result in results)


class FaultyNats(socketserver.StreamRequestHandler):
    """Relays to the latest subscriber, with `server.fault` applied to the first three messages."""

    def handle(self):
        first_payloads = []
        for line in self.rfile:
            if line.startswith(b"PING"):
                self.wfile.write(b"PONG\r\n")
            elif line.startswith(b"SUB"):
                self.server.subscriber = self.wfile
            elif line.startswith(b"PUB"):
                data = self.rfile.read(int(line.split()[-1]) + 2)[:-2]
                if len(first_payloads) == 3:
                    self.deliver(data)
                    continue
                first_payloads.append(data)
                for changed in (
                    self.server.fault(*first_payloads) if len(first_payloads) == 3 else []
                ):
                    self.deliver(changed)

    def deliver(self, data):
        self.server.subscriber.write(b"MSG bench 10 %d\r\n%b\r\n" % (len(data), data))


@needs_driver
@pytest.mark.parametrize(
    ("fault", "flags", "expected_error"),
    [
        (lambda a, b, c: [a, b, c], [], ""),
        (lambda a, b, c: [a, c], [], "out of order"),
        (lambda a, b, c: [a, c, b], ["--queue"], "out of order"),
        (lambda a, b, c: [a, b, c[:-1]], [], "wrong size"),
        (lambda a, b, c: [a, b, b], ["--unordered"], "checksum mismatch"),
    ],
)
def test_driver_fails_unless_every_message_arrives(fault, flags, expected_error):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), FaultyNats) as server:
        server.fault = fault
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        command = [BIN_DIR / "bench-driver", "--client=nats", "--seconds=0.01", "--window=256"]
        command += [f"--port={server.server_address[1]}", f"--server_pid={os.getpid()}", *flags]
        try:
            result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        finally:
            server.shutdown()
    assert expected_error in result.stderr
    assert result.returncode == (1 if expected_error else 0)

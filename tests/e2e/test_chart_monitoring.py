"""The chart's alert rules under promtool, and its queries on a real Prometheus."""

import functools
import json
import re
import urllib.parse
import urllib.request

import pytest
from calls import Subscription, expect_rpc_error, publish, send_reply, start_request
from cluster import render_chart
from external_programs import check_output, reserve_port
from programs import TIMEOUT, wait_until

pytestmark = pytest.mark.external

# The target labels that the Prometheus Operator derives from the ServiceMonitor.
TARGET = {"job": "subgate", "namespace": "prod", "service": "subgate-admin"}
SELECTOR = re.compile(r"\w+\{[^}]*\}")

# For each alert: a series, and its healthy and faulty values at one-minute intervals.
ALERT_SERIES = {
    "SubgateDown": ("up{}", "1x28 0 1", "1x20 0x9"),
    "SubgateRestarting": ("process_start_time_seconds{}", "1x15 2x14", "1x15 2 3 4x12"),
    "SubgateNatsAway": ("subgate_nats_connected{}", "1x29 0", "1x20 0x9"),
    "SubgateStoreUnwritable": ("subgate_store_writable{}", "1x29 0", "1x20 0x9"),
    "SubgateBacklogFull": ('subgate_errors_total{reason="BACKLOG_FULL"}', "3x30", "0+1x30"),
    "SubgateDurableBehind": ('subgate_durable_oldest_age_seconds{durable="a"}', "9x30", "0+60x30"),
    "SubgateDeadLetters": ('subgate_durable_dead_lettered_total{durable="a"}', "3x30", "0x20 1x9"),
    "SubgateDurableDropping": ('subgate_durable_dropped_total{durable="a"}', "3x30", "0x20 1x9"),
    "SubgateSlowSubscribers": (
        'subgate_subscription_closes_total{reason="SLOW_SUBSCRIBER"}',
        "3x30",
        "0+1x30",
    ),
    "SubgateMemoryBudgetNear": ("subgate_buffered_bytes{}", "10x28 90 90", "90x30"),
    "SubgateRefusingConnections": ("subgate_refused_connections_total{}", "3x30", "0+1x30"),
    "SubgateBridgeDown": ('subgate_bridge_up{bridge="a"}', "1x29 0", "1x20 0x9"),
    "SubgateFollowFailing": ('subgate_websub_follows{state="failing"}', "0x25 1x4", "1x30"),
}


@pytest.fixture(scope="module")
def objects():
    on = {"enabled": True}
    return render_chart({"serviceMonitor": on, "prometheusRule": on, "dashboard": on})


@pytest.fixture
def rules(objects):
    [group] = objects["PrometheusRule", "subgate"]["spec"]["groups"]
    return group["rules"]


def test_each_alert_fires_only_for_faulty_release(rules, tmp_path):
    assert {rule["alert"] for rule in rules} == set(ALERT_SERIES)
    file = tmp_path / "rules.json"
    file.write_text(json.dumps({"groups": [{"name": "subgate", "rules": rules}]}))
    check_output("promtool", "check", "rules", "--lint-fatal", file)

    def make_input_series(namespace, faulty):
        target = ",".join(f'{k}="{v}"' for k, v in (TARGET | {"namespace": namespace}).items())
        values = {
            series: faulty_values if faulty else healthy_values
            for series, healthy_values, faulty_values in ALERT_SERIES.values()
        }
        values["subgate_memory_budget_bytes{}"] = "100x30"
        return [
            {"series": series.replace("{", f"{{{target},"), "values": text}
            for series, text in values.items()
        ]

    def make_test_case(faulty):
        firing = [
            {"labels": f'{{alertname="{name}"}}', "value": 1} for name in ALERT_SERIES if faulty
        ]
        query = 'count by (alertname) (ALERTS{alertstate="firing",namespace="prod"})'
        return {
            "interval": "1m",
            "input_series": make_input_series("prod", faulty)
            + make_input_series("other", not faulty),
            "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": firing}],
        }

    tests = {
        "rule_files": [str(file)],
        "tests": [make_test_case(faulty=False), make_test_case(faulty=True)],
    }
    (tmp_path / "tests.json").write_text(json.dumps(tests))
    check_output("promtool", "test", "rules", tmp_path / "tests.json")


def test_alert_can_be_disabled(rules):
    objects = render_chart({"prometheusRule": {"enabled": True, "disabled": [rules[0]["alert"]]}})
    assert objects["PrometheusRule", "subgate"]["spec"]["groups"][0]["rules"] == rules[1:]


@pytest.fixture
def query(objects, server, spawn, tmp_path):
    """Returns query(PROMQL), for a Prometheus that scrapes `server` per the ServiceMonitor."""
    monitor = objects["ServiceMonitor", "subgate"]["spec"]
    [endpoint] = monitor["endpoints"]
    [service] = [
        entry
        for (kind, _), entry in objects.items()
        if kind == "Service"
        and monitor["selector"]["matchLabels"].items() <= entry["metadata"]["labels"].items()
    ]
    metadata = service["metadata"]
    job = metadata["labels"][monitor["jobLabel"]]
    assert {"job": job, "namespace": metadata["namespace"], "service": metadata["name"]} == TARGET
    [target] = [entry for entry in service["spec"]["ports"] if entry["name"] == endpoint["port"]]
    scrape = {
        "job_name": job,
        "metrics_path": endpoint["path"],
        "scrape_interval": "1s",
        "static_configs": [{"targets": server.listeners[target["targetPort"]], "labels": TARGET}],
    }
    (tmp_path / "prometheus.json").write_text(json.dumps({"scrape_configs": [scrape]}))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def evaluate(expression, **options):
        parameters = urllib.parse.urlencode({"query": expression} | options)
        url = f"http://127.0.0.1:{port}/api/v1/query?{parameters}"
        with opener.open(url, timeout=TIMEOUT) as response:
            return json.load(response)["data"]["result"]

    with reserve_port() as port:
        flags = [f"--config.file={tmp_path}/prometheus.json", f"--storage.tsdb.path={tmp_path}/db"]
        prometheus = spawn(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"])
        prometheus.stderr.wait_for("Server is ready")
        yield evaluate


def test_each_query_matches_server_series(objects, rules, server, query):
    Subscription(server.pubsub, "orders", durable="billing").cancel()
    wait_until(lambda: query("subgate_durables == 1"))
    # Rates need a change between two scrapes.
    publish(server.pubsub, "orders", b"")
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
        publish(server.pubsub, "not a subject", b"")
    responder = Subscription(server.pubsub, "time")
    request = start_request(server.pubsub, "time")
    send_reply(server.pubsub, next(responder))
    request.result()
    replies = "subgate_request_duration_seconds_count"
    [scrape] = wait_until(lambda: query(f"timestamp({replies}) and {replies} == 1"))
    # A later scrape may time out, which would hide every series.
    query = functools.partial(query, time=scrape["value"][1])

    for rule in rules:
        for selector in SELECTOR.findall(rule["expr"]):
            # The tests of the NATS backend and of the bridges check these series.
            tested_elsewhere = ("subgate_nats_", "subgate_bridge_")
            assert query(selector) or selector.startswith(tested_elsewhere), selector

    dashboard = json.loads(objects["ConfigMap", "subgate-dashboard"]["data"]["subgate.json"])
    variables = {"__rate_interval": "5m"}

    def expand_variables(text):
        return re.sub(r"\$(\w+)", lambda name: variables[name[1]], text)

    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        [found] = query(expand_variables(series))
        variables[variable["name"]] = found["metric"][label]
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert targets
    for target in targets:
        results = query(expand_variables(target["expr"]))
        assert results, target
        for result in results:
            assert result["value"][1] != "NaN", target
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(result["metric"])

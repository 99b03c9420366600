"""Rendering and validation of the chart's values."""

import json
import re

import pytest
import yaml
from cluster import CHART, load_example, render_chart
from external_programs import check_output
from programs import run_program

pytestmark = pytest.mark.external

TOKEN = {"token_secret": {"name": "token"}}
NATS = {"url": "nats://nats:4222"}
DURABLE = {"name": "billing", "subjects": ["orders.>"]}


def test_chart_passes_lint_and_matches_server_version():
    check_output("helm", "lint", "--strict", CHART)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert version in run_program("subgate-server", "--version").stdout.split()


@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({"replicaCount": 2}, "without NATS each replica would be a broker of its own"),
        ({"autoscaling": {"enabled": True}}, "more than one replica needs nats.url"),
        ({"nats": {"caSecretName": "ca"}}, "need nats.url"),
        ({"nats": NATS | {"urlSecretName": "url"}}, "not both"),
        ({"nats": NATS, "autoscaling": {"minReplicas": 11}}, "above autoscaling.maxReplicas"),
        ({"tls": {"clientCASecretName": "ca"}}, "needs tls.secretName"),
        ({"identities": [{"name": "admin"} | TOKEN]}, '"admin" is declared twice'),
        ({"identities": [{"name": "shop"}]}, "needs a token_secret or a certificate"),
        ({"identities": [{"name": "shop", "certificate": "shop"}]}, "tls.clientCASecretName"),
        ({"durables": [DURABLE, DURABLE]}, '"billing" is declared twice'),
        ({"ingress": {"enabled": True}}, "needs ingress.host"),
        ({"httpRoute": {"enabled": True, "host": "hub.test"}}, "needs httpRoute.parentRefs"),
        ({"prometheusRule": {"enabled": True, "disabled": ["Down"]}}, 'no alert "Down"'),
    ],
)
def test_invalid_values_are_rejected_with_reason(values, expected_error):
    assert expected_error in render_chart(values, expect_failure=True)


def test_schema_error_names_each_invalid_key():
    values = {
        "replicas": 1,
        "persistence": {"sise": "1Gi"},
        "publicUrl": "hub.test",
        "settings": {"heartbeat": 15, "max_backlog": "much", "data_dir": "/tmp"},
        "durables": [{"name": "billing", "subjects": ["a.>.b", "a..b", "a b"], "ackWait": "1s"}],
        "follow": [{"url": "feed.xml", "subject": "news"}],
        "identities": [{"name": "../shop"} | TOKEN],
    }
    error = render_chart(values, expect_failure=True)
    for name in ("replicas", "sise", "publicUrl", "heartbeat", "max_backlog", "data_dir"):
        assert name in error
    for name in ("subjects/0", "subjects/1", "subjects/2", "ackWait", "0/url", "0/name"):
        assert name in error


def test_schema_covers_each_setting_that_chart_does_not_generate():
    tls = {"secretName": "tls", "clientCASecretName": "ca"}
    nats = NATS | dict.fromkeys(["credentialsSecretName", "caSecretName", "tlsSecretName"], "a")
    file = render_chart({"tls": tls, "nats": nats})["Secret", "subgate-settings"]["stringData"][
        "settings.yaml"
    ]
    flags = re.findall(
        r"^  --([-\w]+)", run_program("subgate-server", "--help").stdout, re.MULTILINE
    )
    keys = {flag.replace("-", "_") for flag in flags} - {"version", "config", "check_config"}
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]
    known = set(schema["properties"])
    assert known == keys - set(yaml.safe_load(file)), "update helm/values.schema.json"

    # The schema accepts each value in the format that the server prints.
    defaults = yaml.safe_load(
        run_program("subgate-server", "--check-config", "--data-dir=/data").stdout
    )
    render_chart({"settings": {key: defaults[key] for key in known if defaults.get(key)}})


def test_the_longest_release_name_gives_valid_and_distinct_names():
    objects = render_chart({"dashboard": {"enabled": True}}, release="a." + "b" * 51)
    assert sum(kind in ("Service", "Secret") for kind, _ in objects) == 4
    for kind, name in objects:
        assert re.fullmatch("[a-z][-a-z]*", name)
        assert len(name) <= (52 if kind == "StatefulSet" else 63)


def test_network_policy_denies_port_without_peers():
    peers = [{"ipBlock": {"cidr": "10.0.0.0/8"}}]
    policy = {"enabled": True, "grpcFrom": [], "httpFrom": peers, "adminFrom": []}
    objects = render_chart({"networkPolicy": policy})
    spec = objects["NetworkPolicy", "subgate"]["spec"]
    test, http = spec["ingress"]
    assert http == {"ports": [{"port": "http"}], "from": peers}
    [peer] = test["from"]
    labels = objects["Pod", "subgate-test"]["metadata"]["labels"]
    assert peer["podSelector"]["matchLabels"].items() <= labels.items()
    assert spec["policyTypes"] == ["Ingress"]


def test_istio_examples_match_chart():
    [values] = load_example("istio-values.yaml")
    objects = render_chart(values)
    ports = {port["port"] for port in objects["Service", "subgate"]["spec"]["ports"]}
    routes = load_example("istio.yaml")[0]["spec"]["http"]
    assert {route["route"][0]["destination"]["port"]["number"] for route in routes} == ports

    pod = objects["StatefulSet", "subgate"]["spec"]["template"]
    proxy = yaml.safe_load(pod["metadata"]["annotations"]["proxy.istio.io/config"])
    proxy_drain = int(proxy["terminationDrainDuration"].removesuffix("s"))
    assert values["drainSeconds"] < proxy_drain < pod["spec"]["terminationGracePeriodSeconds"]

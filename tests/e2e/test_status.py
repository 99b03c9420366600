"""The status page, in Chromium and over plain HTTP, and `subgate status`."""

import json
import os
import shutil
from unittest import mock

import pytest
from calls import Subscription, publish
from external_programs import reserve_port
from identities import create_identity_stubs, get_token, make_identity_settings
from programs import wait_until
from stubs import admin_pb, pb
from web import send_request

MARKUP = "<img/src=x/onerror=document['title']='ran'>"
PAGE_HEADERS = {"Subgate-Page": "1"}


def get_status(server):
    return server.admin.GetStatus(admin_pb.GetStatusRequest())


def get_admin_url(server, path="/"):
    return f"http://{server.listeners['admin'][0]}{path}"


def test_status_lists_are_sorted_by_backlog_and_truncated(server):
    subscriptions = [Subscription(server.pubsub, "idle") for _ in range(60)]
    channel = server.connect(options=[("grpc.http2.bdp_probe", 0)])
    subscriptions.append(Subscription(type(server.pubsub)(channel), "slow", queue_group="q"))
    for name in ("empty", "slow"):
        Subscription(server.pubsub, name, durable=name).cancel()
    for _ in range(8):
        publish(server.pubsub, "slow", bytes(1_000_000))

    report = get_status(server)
    assert (report.subscription_count, len(report.subscriptions)) == (len(subscriptions), 50)
    slowest = report.subscriptions[0]
    assert (list(slowest.subjects), slowest.queue_group) == (["slow"], "q")
    assert slowest.buffered_bytes > 1_000_000
    assert [(d.config.name, d.backlog_count) for d in report.durables] == [
        ("slow", 8),
        ("empty", 0),
    ]
    assert wait_until(lambda: any(s.received_per_second for s in get_status(server).activity))
    assert any(0 < sample.commit_p99_seconds <= 60 for sample in get_status(server).activity)


def test_cli_prints_status(server, cli, web):
    subscriptions = Subscription(server.pubsub, "orders.>", queue_group="packers")
    cli("durable", "create", "billing", "orders.>")
    cli("websub", "add", "orders.eu", web.url)
    text = cli("status").stdout
    for expected_text in (
        "1 subscription\n",
        "packers",
        "1 durable\n",
        "billing",
        "1 HTTP callback\n",
    ):
        assert expected_text in text
    assert json.loads(cli("status", "--json").stdout)["callbacks"][0]["subject"] == "orders.eu"
    subscriptions.cancel()


def test_authorization_matrix_of_admin_routes_and_callers(start_server, tmp_path):
    config = make_identity_settings(tmp_path, admin={"admin": True}, reader={"subscribe": ["a"]})
    server = start_server(config=config)

    def send_get(path, name):
        headers = PAGE_HEADERS | ({"Authorization": f"Bearer {get_token(name)}"} if name else {})
        return send_request(get_admin_url(server, path), headers=headers)

    tail = json.loads(send_get("/api/tail/open?subject=a", "reader").body)
    for path, expected in {
        "/metrics": [200, 200, 200, 200],
        "/": [401, 401, 200, 200],
        "/status.js": [401, 401, 200, 200],
        "/api/status": [401, 401, 403, 200],
        "/api/tail/open?subject=a": [401, 401, 200, 403],
        "/api/tail/open?subject=b": [401, 401, 403, 403],
        f"/api/tail/poll?id={tail}": [401, 401, 200, 404],
    }.items():
        assert [
            send_get(path, name).status for name in (None, "x", "reader", "admin")
        ] == expected, path


def test_cross_site_and_remote_callers_get_only_health_and_metrics(server, start_server):
    assert send_request(get_admin_url(server, "/api/status"), headers=PAGE_HEADERS).status == 200
    assert send_request(get_admin_url(server, "/api/tail/open?subject=a")).status == 403
    rebound = PAGE_HEADERS | {"Host": "rebound.example"}
    assert send_request(get_admin_url(server, "/api/status"), headers=rebound).status == 403

    port = start_server("--admin-listen=0.0.0.0:0").listeners["admin"][0].split(":")[1]
    statuses = [send_request(f"http://127.0.0.1:{port}{path}").status for path in ("/", "/healthz")]
    assert statuses == [401, 200]


@pytest.fixture
def browser():
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "disable-gpu",
        "disable-quic",
        "disable-background-networking",
        "disable-component-update",
        "no-proxy-server",
        *(["no-sandbox"] if os.geteuid() == 0 else []),
    ):
        options.add_argument(f"--{flag}")
    service = Service(shutil.which("chromedriver"))
    with (
        mock.patch.dict(os.environ, no_proxy="*"),
        webdriver.Chrome(service=service, options=options) as driver,
    ):
        yield driver


@pytest.fixture
def closed_port():
    with reserve_port() as port:
        yield port


@pytest.mark.external
def test_status_page_renders_in_chromium(start_server, tmp_path, browser, closed_port):
    permissions = {"admin": True, "publish": [">"], "subscribe": ["*", MARKUP]}
    route = {"channel": "c", "subject": "c", "direction": "in"}
    bridge = {"redis": f"redis://:hush@127.0.0.1:{closed_port}", "routes": [route]}
    config = json.loads(make_identity_settings(tmp_path, ann=permissions)) | {"bridges": [bridge]}
    server = start_server(config=json.dumps(config))
    ann = create_identity_stubs(server, "ann")
    subscriptions = [Subscription(ann, MARKUP), Subscription(ann, "a", durable=MARKUP)]
    publish(ann, "a", b"")
    reject = {"ack_id": next(subscriptions[1]).ack_id, "action": "ACTION_REJECT"}
    ann.Ack(pb.AckRequest(changes=[reject]))

    def wait_for_text(selector, text):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return wait_until(lambda: any(text in s for s in browser.execute_script(script, selector)))

    def start_tail(pattern):
        input_field = browser.find_element("name", "subject")
        input_field.clear()
        input_field.send_keys(pattern + "\n")

    browser.get(get_admin_url(server).replace("//", f"//ann:{get_token('ann')}@"))
    wait_for_text(".subscriptions td", MARKUP)
    wait_for_text(".durables td", MARKUP)
    wait_for_text(".durables .bad", "1")
    wait_for_text(".bridges td", f"redis://127.0.0.1:{closed_port}")
    wait_for_text(".bridges .bad", "down")
    wait_for_text("#charts .scale", "peak")
    start_tail("a.b")
    wait_for_text("#tail-state", "may not subscribe")
    start_tail("*")
    wait_for_text("#tail-state", "Subscribed")
    publish(ann, "b", *[b"filler"] * 60, f"{MARKUP} 你好".encode())
    wait_for_text("#messages span", f"{MARKUP} 你好")
    wait_for_text("#messages li", "11 messages not shown")
    assert browser.title == "subgate"
    assert not browser.find_elements("tag name", "img")
    fetched = browser.execute_script("return performance.getEntriesByType('resource')")
    assert all(server.listeners["admin"][0] in entry["name"] for entry in fetched)

    browser.find_element("tag name", "button").click()
    wait_until(lambda: server.get_metric("subgate_subscriptions") == 1)
    server.kill()
    wait_for_text("#problem", "Refresh failed")

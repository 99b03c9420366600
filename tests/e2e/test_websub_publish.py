"""Publishing over HTTP, and /topics. Names such as d1 are rows of docs/websub.md."""

import json
import threading

import pytest
from calls import Subscription, publish, publish_messages
from programs import TIMEOUT, wait_until
from stubs import admin_pb, pb
from web import (
    FAST_RETRY_FLAGS,
    FORM_HEADERS,
    Response,
    get_base_url,
    post_hub_form,
    send_request,
    subscribe,
)

ACCEPTED = (200, "hub.mode=accepted")


def test_post_to_topic_reaches_grpc_subscribers(server):
    subscription = Subscription(server.pubsub, ">")
    url = get_base_url(server) + "/topics/Z%C3%BCrich.a%2Fb"
    headers = {
        "Content-Type": "image/png",
        "Subgate-Message-Id": "1",
        "Subgate-Key": "k",
        "Subgate-Header-Trace": "a%0Ab",
        "Cookie": "private",
    }
    results = [json.loads(send_request(url, b"\xff\0", headers).body) for _ in range(2)]
    assert results[0] == {"receiver_count": 1, "stored": False, "duplicate": False}
    assert results[1]["duplicate"]
    assert next(subscription) == pb.Message(
        subject="Zürich.a/b",
        data=b"\xff\0",
        content_type="image/png",
        id="1",
        key="k",
        headers={"Trace": "a\nb"},
    )


def test_trace_context_is_propagated(server, web):
    subscription = Subscription(server.pubsub, "a")
    subscribe(server, "a", web.url)
    send_request(
        get_base_url(server) + "/topics/a", b"", {"Traceparent": "00-1-2-01", "tracestate": "a=%1"}
    )
    expected = {"traceparent": "00-1-2-01", "tracestate": "a=%1"}
    assert next(subscription).headers == expected
    assert dict(web.wait_for_post().headers).items() >= expected.items()


def test_rejected_post_reports_cause(start_server):
    server = start_server("--max-message-size=2KiB")
    config = admin_pb.DurableConfig(name="d", subjects=["full"], max_backlog_bytes=1500)
    server.admin.CreateDurable(admin_pb.CreateDurableRequest(config=config))
    topics = get_base_url(server) + "/topics/"
    assert send_request(topics + "full", b"x" * 1000).status == 200
    for subject, size, status, expected_text in [
        ("a.*", 1, 400, "wildcard"),
        ("a%20b", 1, 400, "white space"),
        ("", 1, 400, "empty"),
        ("$SUBGATE.x", 1, 400, "system"),
        ("_INBOX.x", 1, 400, "reply address"),
        ("a", 3000, 413, "2048 bytes"),
        ("full", 1000, 429, "is full"),
    ]:
        response = send_request(topics + subject, b"x" * size)
        assert (response.status, expected_text in response.text) == (status, True), response.text
    assert send_request(topics + "a", b"x", method="PUT").status == 405
    assert send_request(get_base_url(server) + "/other").status == 404


def test_d1_d2_d7_topic_returns_links_and_latest_content(server, web):
    url = get_base_url(server) + "/topics/page"
    links = [f'<{get_base_url(server)}/hub>; rel="hub", <{url}>; rel="self"']
    before = send_request(url)
    assert (before.status, before.body, before.headers.get_all("Link")) == (200, b"", links)

    subscribe(server, url, web.url)
    page = b"<script>alert(1)</script>"
    publish(server.pubsub, "page", b"old")
    publish_messages(server.pubsub, pb.Message(subject="page", data=page, content_type="text/html"))
    web.read_payloads_until(page)
    after = send_request(url)
    assert (after.body, after.headers["Content-Type"]) == (page, "text/html")
    assert after.headers["Content-Security-Policy"].startswith("sandbox;")
    assert after.headers["X-Content-Type-Options"] == "nosniff"
    assert send_request(url, method="HEAD").headers.get_all("Link") == links


def test_ping_fetches_each_url(server, web, new_web):
    site = new_web()
    site.on_get = lambda request: (
        Response(301, headers={"Location": "/new"})
        if request.path == "/old"
        else Response(body=request.path.encode(), headers={"Content-Type": "application/atom+xml"})
    )
    topics = [site.url + "/feed", site.url + "/old"]
    for topic in topics:
        subscribe(server, topic, web.url)
    assert post_hub_form(server, "publish", url=topics).status == 204
    posts = [web.wait_for_post(), web.wait_for_post()]
    assert {post.body for post in posts} == {b"/feed", b"/new"}
    assert posts[0].headers["Content-Type"] == "application/atom+xml"
    assert post_hub_form(server, "publish", topic=topics[0]).status == 204
    assert web.wait_for_post().body == b"/feed"


def test_ping_is_retried_and_ping_during_fetch_causes_another_fetch(start_server, web):
    server = start_server(*FAST_RETRY_FLAGS)
    subscription = Subscription(server.pubsub, "_WEB.*")
    fetching, pinged_again = threading.Event(), threading.Event()
    responses = iter([500, Response(body=b"1"), Response(body=b"2")])

    def handle_get(request):
        response = next(responses)
        if response != 500:
            fetching.set()
            pinged_again.wait(TIMEOUT)
        return response

    web.on_get = handle_get
    post_hub_form(server, "publish", url=web.url)
    assert fetching.wait(TIMEOUT)
    post_hub_form(server, "publish", url=web.url)
    pinged_again.set()
    assert subscription.read_payloads_until(b"2") == [b"1"]


@pytest.mark.parametrize("kill", [False, True])
def test_acknowledged_ping_survives_restart(server, web, new_web, kill):
    site = new_web()
    site.on_get = site.block_until_released
    subscribe(server, site.url + "/feed", web.url)
    assert post_hub_form(server, "publish", url=site.url + "/feed").status == 204
    server.kill() if kill else server.stop()
    site.on_get = lambda request: Response(body=request.path.encode())
    server.start()
    assert web.wait_for_post().body == b"/feed"


def test_completed_ping_is_not_repeated_after_restart(start_server, web):
    server = start_server(*FAST_RETRY_FLAGS)
    web.on_get = lambda request: 500 if request.path == "/failing" else Response(body=b"x")
    post_hub_form(server, "publish", url=[web.url + "/feed", web.url + "/failing"])
    server.log.wait_for("attempt 5 of 5")
    wait_until(lambda: server.get_metric("subgate_websub_received_total", result="published") == 1)
    server.restart()
    post_hub_form(server, "publish", url=web.url + "/end")
    paths = list(iter(lambda: web.wait_for_get().path, "/end"))
    assert sorted(paths) == ["/failing"] * 5 + ["/feed"]


def test_ping_requires_fetchable_urls_within_limit(server, web):
    for fields in [
        {},
        {"topic": "Colombo"},
        {"url": [web.url, get_base_url(server) + "/topics/a"]},
    ]:
        assert post_hub_form(server, "publish", **fields).status == 400
    assert (
        post_hub_form(server, "publish", url=[f"{web.url}/{i}" for i in range(200)]).status == 429
    )
    assert web.gets.empty()


def test_accepts_ballerina_publish_requests(server, web):
    subscription = Subscription(server.pubsub, ">")
    url = get_base_url(server) + "/hub?hub.mode=publish&hub.topic=New+York"
    for body, headers in [
        (b'{"a": 1}', {"Content-Type": "application/json"}),
        (b"hub.mode=subscribe&b=%7e", FORM_HEADERS | {"x-ballerina-publisher": "publish"}),
    ]:
        response = send_request(url, body, headers)
        assert (response.status, response.text) == ACCEPTED
        assert response.headers["Content-Type"] == FORM_HEADERS["Content-Type"]
        message = next(subscription)
        assert (message.subject, message.data) == ("_WEB.New%20York", body)
        assert message.content_type == headers["Content-Type"]

    web.on_get = lambda request: Response(body=b"fetched")
    for topic, data in [(web.url, b"fetched"), ("Colombo", b"")]:
        response = post_hub_form(server, "publish", {"x-ballerina-publisher": "event"}, topic=topic)
        assert (response.status, response.text) == ACCEPTED
        assert next(subscription).data == data

    response = post_hub_form(server, "register", topic="Colombo")
    assert (response.status, response.text) == ACCEPTED
    assert post_hub_form(server, "deregister", topic="Colombo").status == 501

"""Deliveries to callbacks and webhooks. Names such as h25 are rows of docs/websub.md."""

import base64
import threading
import time
from urllib.parse import unquote

import pytest
from calls import expect_rpc_error, publish, publish_messages
from programs import TIMEOUT, wait_until
from stubs import admin_pb, pb
from web import (
    FAST_RETRY_FLAGS,
    Response,
    add_webhook,
    compute_signature,
    list_callbacks,
    list_dead_letters,
    subscribe,
    wait_for_failed_deliveries,
    wait_for_state,
    websub_pb,
)


@pytest.fixture
def server(start_server):
    return start_server(*FAST_RETRY_FLAGS)


def make_payloads(count):
    return [b"%d" % i for i in range(count)]


def test_h25_h26_h33_h37_delivery_has_body_content_type_and_signature(server, web):
    subscribe(server, "a.*", web.url, secret="s")
    data = bytes(range(256)) * 4000
    publish_messages(
        server.pubsub,
        pb.Message(
            subject="a.b", data=data, id="7", key="k", content_type="text/x; charset=utf-16"
        ),
        pb.Message(subject="a.c"),
    )
    post = web.wait_for_post()
    assert post.body == data
    assert (
        dict(post.headers).items()
        >= {
            "Content-Type": "text/x; charset=utf-16",
            "X-Hub-Signature": compute_signature("s", data),
            "Subgate-Subject": "a.b",
            "Subgate-Message-Id": "7",
            "Subgate-Key": "k",
            "Subgate-Attempt": "1",
        }.items()
    )
    empty = web.wait_for_post()
    assert empty.headers["Content-Type"] == "application/octet-stream"
    assert empty.headers["X-Hub-Signature"] == compute_signature("s", b"")


@pytest.mark.parametrize("method", ["sha1", "sha384", "sha512"])
def test_h33_signs_with_configured_digest(start_server, web, method):
    server = start_server(f"--websub-signature={method}")
    subscribe(server, "a", web.url, secret="s")
    publish(server.pubsub, "a", b"x")
    assert web.wait_for_post().headers["X-Hub-Signature"] == compute_signature("s", b"x", method)


def test_message_cannot_inject_headers(server, web):
    subscribe(server, "a", web.url)
    injection = "x\r\nInjected: 1"
    headers = {
        "Host": "other",
        "X-Hub-Signature": "forged",
        injection: injection,
        "Subgate-Via": injection,
    }
    publish_messages(
        server.pubsub,
        pb.Message(
            subject="a", id=injection, key=injection, content_type=injection, headers=headers
        ),
    )
    actual = web.wait_for_post().headers
    assert "Injected" not in actual
    assert "X-Hub-Signature" not in actual
    assert actual.get_all("Host") == [f"127.0.0.1:{web.port}"]
    assert actual["Subgate-Header-Host"] == "other"
    assert unquote(actual["Subgate-Header-x%0D%0AInjected%3A%201"]) == injection
    assert unquote(actual["Subgate-Message-Id"]) == injection


def test_h29_h31_retries_non_2xx_status_with_same_message_id(server, web):
    subscribe(server, "a", web.url)
    statuses = iter([307, 404, 500, 200, 200])
    web.on_post = lambda request: Response(next(statuses), headers={"Location": "/moved"})
    publish(server.pubsub, "a", b"1", b"2")
    posts = [web.wait_for_post() for _ in range(5)]
    assert [(post.path, post.body, post.headers["Subgate-Attempt"]) for post in posts] == [
        *[("/", b"1", attempt) for attempt in "1234"],
        ("/", b"2", "1"),
    ]
    assert len({post.headers["Subgate-Message-Id"] for post in posts}) == 2


def test_h29_status_410_ends_subscription(server, web):
    subscribe(server, "a", web.url)
    web.on_post = lambda request: 410
    publish(server.pubsub, "a", b"x")
    wait_until(lambda: not list_callbacks(server))
    wait_until(lambda: publish(server.pubsub, "a", b"x")[0].receiver_count == 0)


def test_h30_ignores_response_body(server, web):
    subscribe(server, "a", web.url)
    responses = iter(
        [Response(body=b"error" * 100_000), Response(headers={"Content-Length": 9}), 204]
    )
    web.on_post = lambda request: next(responses)
    publish(server.pubsub, "a", *make_payloads(3))
    assert web.read_payloads_until(b"2") == make_payloads(2)


def test_honors_retry_after(server, web):
    subscribe(server, "a", web.url)
    times = []

    def throttle_first_request(request):
        times.append(time.monotonic())
        return Response(429, headers={"Retry-After": 1}) if len(times) == 1 else 204

    web.on_post = throttle_first_request
    publish(server.pubsub, "a", b"x")
    web.read_payloads_until(b"x")
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("status", [400, 500, 503])
def test_endpoint_outage_preserves_backlog(server, web, status):
    subscribe(server, "a", web.url)
    recovered = threading.Event()
    is_up = False

    def handle_post(request):
        nonlocal is_up
        is_up = is_up or (recovered.is_set() and request.body == b"0")
        return 204 if is_up else status

    web.on_post = handle_post
    publish(server.pubsub, "a", *make_payloads(5))
    wait_for_failed_deliveries(server, 30)
    callback = wait_for_state(list_callbacks, server, "FAILING")
    assert (callback.backlog_count, callback.dead_letter_count) == (5, 0)
    assert callback.last_error == f"HTTP status {status}"
    recovered.set()
    assert web.read_payloads_until(b"4") == make_payloads(4)
    assert not list_dead_letters(server)


def test_recovery_during_probe_loses_no_message(server, web):
    subscribe(server, "a", web.url)
    web.on_post = lambda request: 204 if request.body == b"2" or not web.accepted.empty() else 500
    publish(server.pubsub, "a", *make_payloads(4))
    wait_until(lambda: list_callbacks(server)[0].backlog_count == 0)
    assert web.read_payloads_until(b"3") == [b"2", b"0", b"1", b"2"]
    assert not list_dead_letters(server)


@pytest.mark.parametrize(("status", "run_length"), [(400, 1), (500, 1), (422, 40)])
def test_h32_rejected_messages_become_dead_letters_and_delivery_continues(
    server, web, status, run_length
):
    subscribe(server, "a", web.url)
    web.on_post = lambda request: status if request.body == b"bad" else 204
    publish(server.pubsub, "a", *[b"bad"] * run_length, *make_payloads(3), b"bad", b"3", b"end")
    # Each dead letter of the run requires one accepted message.
    assert web.read_payloads_until(b"end") == [b"0"] * (run_length - 1) + make_payloads(4)
    dead_letters = wait_until(
        lambda: len(found := list_dead_letters(server)) == run_length + 1 and found
    )
    assert {(dead.message.data, dead.reason) for dead in dead_letters} == {
        (b"bad", f"HTTP status {status}")
    }
    assert (
        server.get_metric("subgate_websub_deliveries_total", result="dead_lettered")
        == run_length + 1
    )


def test_single_success_during_outage_causes_at_most_one_dead_letter(server, web):
    subscribe(server, "a", web.url)
    web.on_post = lambda request: 204 if request.body == b"9" and web.accepted.empty() else 500
    publish(server.pubsub, "a", *make_payloads(12))
    wait_until(lambda: list_dead_letters(server))
    wait_for_failed_deliveries(server, 100)
    assert [dead.message.data for dead in list_dead_letters(server)] == [b"0"]
    assert list_callbacks(server)[0].backlog_count == 11


def test_subscription_and_backlog_survive_sigkill(server, web):
    subscribe(server, "a", web.url, secret="s")
    web.on_post = lambda request: 503
    publish(server.pubsub, "a", *make_payloads(50))
    first = web.wait_for_post()
    server.kill()
    web.on_post = lambda request: 204
    server.start()
    publish(server.pubsub, "a", b"end")
    redelivery = web.accepted.get(timeout=TIMEOUT)
    for name in ["Subgate-Message-Id", "X-Hub-Signature"]:
        assert redelivery.headers[name] == first.headers[name]
    assert list(
        dict.fromkeys([redelivery.body, *web.read_payloads_until(b"end")])
    ) == make_payloads(50)


def test_unreachable_callback_receives_backlog_after_recovery(server, new_web):
    closed_server = new_web()
    closed_server.close()
    add_webhook(server, "a", closed_server.url)
    publish(server.pubsub, "a", *make_payloads(3))
    assert "cannot connect" in wait_for_state(list_callbacks, server, "FAILING").last_error
    assert new_web(port=closed_server.port).read_payloads_until(b"2") == make_payloads(2)


def test_unresponsive_callbacks_do_not_block_other_callbacks_or_publishers(start_server, web):
    server = start_server("--websub-timeout=5m", "--websub-max-backlog=64KiB", "--drain-time=1s")
    web.on_post = lambda request: (
        web.block_until_released(request) if request.path != "/healthy" else 204
    )
    for path in [*range(100), "healthy"]:
        add_webhook(server, "a", f"{web.url}/{path}")
    for number in make_payloads(100):
        publish(server.pubsub, "a", number.ljust(2000))
        assert web.accepted.get(timeout=TIMEOUT).body.strip() == number
    assert max(callback.backlog_count for callback in list_callbacks(server)) < 40
    wait_until(lambda: server.get_metric("subgate_durable_dropped_total") > 100 * 60)
    server.log.wait_for("webhook-.* is full, and drops its oldest messages")


def test_delivery_is_retried_after_timeout(start_server, web):
    server = start_server("--websub-timeout=300ms", *FAST_RETRY_FLAGS)
    web.on_post = web.block_until_released
    add_webhook(server, "a", web.url)
    publish(server.pubsub, "a", b"x")
    assert (
        wait_for_state(list_callbacks, server, "FAILING").last_error == "no response within 300ms"
    )
    web.on_post = lambda request: 204
    assert web.read_payloads_until(b"x") == []


def test_graceful_shutdown_waits_for_delivery_in_flight(server, web):
    arrived = threading.Event()

    def respond_during_drain(request):
        arrived.set()
        server.log.wait_for("draining")
        return 204

    web.on_post = respond_during_drain
    add_webhook(server, "a", web.url)
    publish(server.pubsub, "a", b"x")
    assert arrived.wait(TIMEOUT)
    server.restart()
    assert list_callbacks(server)[0].backlog_count == 0


def test_webhook_skips_verification_and_sends_custom_headers(server, web):
    url = web.url.replace("//", "//user:p%40ss@")
    added = add_webhook(server, "a", url, headers=["X-Partner: 1:2"])
    assert not added.callback.HasField("expire_time")
    assert add_webhook(server, "a", url, headers=["X-Partner: 3"]).secret == ""
    server.restart(kill=True)
    statuses = iter([410, 204])
    web.on_post = lambda request: next(statuses)
    publish(server.pubsub, "a", b"x")
    headers = web.accepted.get(timeout=TIMEOUT).headers
    assert headers["X-Hub-Signature"] == compute_signature(added.secret, b"x")
    assert headers["X-Partner"] == "3"
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"user:p@ss").decode()
    assert web.gets.empty()


def test_webhook_posts_in_parallel_up_to_concurrency(server, web):
    add_webhook(server, "a", web.url)
    publish(server.pubsub, "a", b"alone")
    web.read_payloads_until(b"alone")
    add_webhook(server, "a", web.url, concurrency=4)
    barrier, slots = threading.Barrier(4, timeout=TIMEOUT), threading.Semaphore(4)

    def wait_for_parallel_posts(request):
        if not slots.acquire(blocking=False):
            return 500
        barrier.wait()
        slots.release()
        return 204

    web.on_post = wait_for_parallel_posts
    publish(server.pubsub, "a", *make_payloads(12))
    assert {web.accepted.get(timeout=TIMEOUT).body for _ in range(12)} == set(make_payloads(12))
    assert server.get_metric("subgate_websub_deliveries_total", result="failed") == 0


@pytest.mark.parametrize("run_length", [1, 10])
def test_concurrent_webhook_dead_letters_rejected_messages(server, web, run_length):
    add_webhook(server, "a", web.url, concurrency=4)
    web.on_post = lambda request: 400 if request.body == b"bad" else 204
    publish(server.pubsub, "a", *[b"bad"] * run_length, *make_payloads(20))
    missing = set(make_payloads(20))
    while missing:
        missing.discard(web.accepted.get(timeout=TIMEOUT).body)
    wait_until(
        lambda: (
            publish(server.pubsub, "a", b"more") and len(list_dead_letters(server)) == run_length
        )
    )


def test_deleting_durable_removes_callback(server, web):
    name = add_webhook(server, "a", web.url).callback.id
    server.admin.DeleteDurable(admin_pb.DeleteDurableRequest(name=name))
    wait_until(lambda: not list_callbacks(server))


def test_list_callbacks_is_paginated(server, web):
    ids = sorted(add_webhook(server, f"s{i}", web.url).callback.id for i in range(5))
    pages, token = [], ""
    while token or not pages:
        page = server.admin.ListCallbacks(
            websub_pb.ListCallbacksRequest(page_size=2, page_token=token)
        )
        pages.append([callback.id for callback in page.callbacks])
        token = page.next_page_token
    assert pages == [ids[:2], ids[2:4], ids[4:]]


def test_invalid_webhook_is_rejected(server, web):
    for fields, expected_text in [
        ({"url": "nowhere"}, "http://HOST"),
        ({"headers": ["A: b\r\nC: d"]}, "on one line"),
        ({"headers": ["Content-Length: 0"]}, "sets itself"),
        ({"concurrency": 257}, "1 to 256"),
        ({"secret": "s" * 200}, "200 bytes"),
    ]:
        with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", expected_text):
            add_webhook(server, **{"subject": "a", "url": web.url} | fields)
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
        add_webhook(server, "a b", web.url)
    with expect_rpc_error("NOT_FOUND", "WEBSUB_NOT_FOUND", "websub list"):
        server.admin.DeleteCallback(websub_pb.DeleteCallbackRequest(id="none"))
    assert not list_callbacks(server)

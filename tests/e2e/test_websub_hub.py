"""Subscribing at the hub. Names such as h17 are rows of the conformance table in docs/websub.md."""

import json
import re
from urllib.parse import quote, urlencode

import pytest
from calls import Subscription, publish
from programs import TIMEOUT, wait_until
from stubs import admin_pb
from web import (
    FORM_HEADERS,
    Response,
    compute_signature,
    echo_challenge,
    get_base_url,
    get_verification_count,
    list_callbacks,
    post_hub_form,
    request_and_wait,
    send_request,
    subscribe,
    wait_for_state,
    websub_pb,
)

DAY = 24 * 3600


def list_durables(server):
    return server.admin.ListDurables(admin_pb.ListDurablesRequest(), timeout=TIMEOUT).durables


def test_h1_h5_h11_h12_h17_h19_h34_verifies_then_delivers(server, web):
    subscribe(server, "Colombo", web.url, verify="sync", verify_token="t 1", lease_seconds="", x=1)
    query = web.wait_for_get().query
    assert query.pop("hub.challenge")
    assert query == {
        "hub.mode": "subscribe",
        "hub.topic": "Colombo",
        "hub.lease_seconds": str(10 * DAY),
        "hub.verify_token": "t 1",
    }
    [result] = publish(server.pubsub, "Colombo", b"rain")
    assert (result.receiver_count, result.stored) == (1, True)
    assert web.wait_for_post().body == b"rain"


def test_message_published_during_verification_is_delivered(server, web):
    def publish_and_confirm(request):
        publish(server.pubsub, "a", b"early")
        return echo_challenge(request)

    web.on_get = publish_and_confirm
    subscribe(server, "a", web.url)
    assert web.wait_for_post().body == b"early"


def test_h20_h35_challenges_are_unique_and_use_allowed_characters(server, web):
    for _ in range(5):
        subscribe(server, "a", web.url)
    challenges = {web.wait_for_get().query["hub.challenge"] for _ in range(5)}
    assert len(challenges) == 5
    assert all(re.fullmatch(r"[A-Za-z0-9+./=_-]{32,}", text) for text in challenges)


def test_h2_h6_h7_renewal_replaces_secret_without_duplicating_subscription(server, web):
    for secret in ["one", "twö", None]:
        subscribe(server, "a", web.url, **({"secret": secret} if secret else {}))
        body = str(secret).encode()
        publish(server.pubsub, "a", body)
        post = web.wait_for_post()
        assert post.body == body
        assert post.headers["X-Hub-Signature"] == (secret and compute_signature(secret, body))
    assert len(list_callbacks(server)) == 1


def test_h3_h4_unsubscribe_ignores_lease_seconds(server, web):
    subscribe(server, "a", web.url)
    request_and_wait(server, "unsubscribe", "a", web.url, lease_seconds="junk")
    web.wait_for_get()
    query = web.wait_for_get().query
    assert query["hub.mode"] == "unsubscribe"
    assert "hub.lease_seconds" not in query
    assert publish(server.pubsub, "a", b"x")[0].receiver_count == 0
    server.restart(kill=True)
    assert not list_callbacks(server)
    assert not list_durables(server)


def test_h8_h15_h21_h22_failed_verification_changes_no_state(server, web):
    subscribe(server, "a", web.url, secret="kept")

    def make_handler(status, suffix=b""):
        def handle_get(request):
            if request.path == "/moved":
                return echo_challenge(request)
            location = {"Location": "/moved" + request.target[1:]}
            return Response(status, echo_challenge(request).body + suffix, location)

        return handle_get

    for web.on_get in [
        *map(make_handler, [302, 404, 500]),
        make_handler(200, b"x" * 5000),
        make_handler(200, b"\n"),
    ]:
        request_and_wait(server, "subscribe", "a", web.url, "failed", secret="other")
        request_and_wait(server, "subscribe", "b", web.url, "failed")
        request_and_wait(server, "unsubscribe", "a", web.url, "failed")
    wait_until(lambda: len(list_durables(server)) == 1)
    assert [callback.subject for callback in list_callbacks(server)] == ["a"]
    publish(server.pubsub, "a", b"x")
    assert web.wait_for_post().headers["X-Hub-Signature"] == compute_signature("kept", b"x")


def test_h15_responds_before_verification_and_crash_leaves_no_durable(server, web):
    web.on_get = web.block_until_released
    assert post_hub_form(server, "subscribe", topic="a", callback=web.url).status == 202
    wait_until(lambda: list_durables(server))
    assert not list_callbacks(server)
    server.restart(kill=True)
    assert not list_durables(server)


def test_h9_escaped_unreserved_characters_identify_same_subscription(server, web):
    subscribe(server, "http://feeds.test/~me", f"{web.url}/~cb")
    subscribe(server, "http://feeds.test/%7Em%65", f"{web.url}/%7Ec%62")
    web.wait_for_get()
    renewal = web.wait_for_get()
    assert (renewal.path, renewal.query["hub.topic"]) == ("/~cb", "http://feeds.test/%7Em%65")
    assert len(list_callbacks(server)) == 1


def test_h10_h36_preserves_callback_query(server, web):
    target = "/a%2Fb?hub.mode=mine&x=%26+y"
    subscribe(server, "a", web.url + target)
    assert web.wait_for_get().target.startswith(target + "&hub.mode=subscribe&")
    publish(server.pubsub, "a", b"x")
    assert web.wait_for_post().target == target


def test_h13_h14_invalid_request_gets_plain_text_error(server, web):
    valid_fields = {"mode": "subscribe", "topic": "a", "callback": web.url}
    for change, expected_text in [
        ({"mode": "nonsense"}, "hub.mode"),
        ({"topic": ""}, "hub.topic is missing"),
        ({"topic": "a" * 1500}, "the limit is 1024"),
        ({"callback": ""}, "hub.callback is missing"),
        ({"callback": "gopher://127.0.0.1/"}, "http://HOST"),
        ({"callback": web.url + "/\r\nInjected: 1"}, "http://HOST"),
        ({"secret": "é" * 100}, "200 bytes"),
        *[({"lease_seconds": lease}, "positive") for lease in ["0", "-1", "1.5", "1e3"]],
    ]:
        response = post_hub_form(server, **valid_fields | change)
        assert (response.status, expected_text in response.text) == (400, True), response.text
        assert response.headers["Content-Type"].startswith("text/plain")
    hub = get_base_url(server) + "/hub"
    assert "x-www-form-urlencoded" in send_request(hub, json.dumps(valid_fields)).text
    assert send_request(hub, "a" * 70_000).status == 413
    assert send_request(hub).headers["Allow"] == "POST"
    assert web.gets.empty()


def test_accepts_form_with_charset_parameter(server, web):
    form = urlencode({"hub.mode": "subscribe", "hub.topic": "Zürich", "hub.callback": web.url})
    headers = {"Content-Type": FORM_HEADERS["Content-Type"] + "; charset=UTF-8"}
    assert send_request(get_base_url(server) + "/hub", form, headers).status == 202
    assert web.wait_for_get().query["hub.topic"] == "Zürich"


def test_h18_denial_includes_reason(start_server, web):
    server = start_server("--websub-max-callbacks=1")

    def read_denial():
        query = web.wait_for_get().query
        assert query["hub.mode"] == "denied"
        return query["hub.topic"], query["hub.reason"]

    request_and_wait(server, "unsubscribe", "a", web.url, "denied")
    assert read_denial() == ("a", "this callback is not subscribed to this topic")
    subscribe(server, "a", web.url)
    web.wait_for_get()
    request_and_wait(server, "subscribe", "b", web.url, "denied")
    assert "limit of 1 callbacks" in read_denial()[1]
    server.admin.DeleteCallback(websub_pb.DeleteCallbackRequest(id=list_callbacks(server)[0].id))
    assert read_denial() == ("a", "an admin removed it")


def test_h24_lease_is_capped(server, web):
    for requested, granted in [(60, 60), ("9" * 400, 10 * DAY)]:
        subscribe(server, "a", web.url, lease_seconds=requested)
        assert web.wait_for_get().query["hub.lease_seconds"] == str(granted)


def test_h23_lease_expires_and_late_renewal_receives_backlog(server, web):
    subscribe(server, "a", web.url, lease_seconds=1)
    wait_for_state(list_callbacks, server, "EXPIRED")
    publish(server.pubsub, "a", b"missed")
    server.restart(kill=True)
    assert wait_for_state(list_callbacks, server, "EXPIRED").backlog_count == 1
    assert server.get_metric("subgate_websub_callbacks", state="expired") == 1
    assert web.posts.empty()
    subscribe(server, "a", web.url)
    assert web.wait_for_post().body == b"missed"


def test_backlog_is_deleted_after_grace_period(start_server, web):
    server = start_server("--websub-lease-grace=50ms")
    subscribe(server, "a", web.url, lease_seconds=1)
    wait_until(lambda: not list_callbacks(server) and not list_durables(server))


def test_h27_h28_each_topic_form_maps_to_subject_and_links(server, web):
    topics_url = get_base_url(server) + "/topics/"
    for topic, subject, link in [
        ("weather.>", "weather.eu.paris", "weather.%3E"),
        (topics_url + "orders.*", "orders.new", None),
        (topics_url.replace("127.0.0.1", "localhost") + quote("Zürich"), "Zürich", None),
        ("New York", "_WEB.New%20York", None),
        ("https://feeds.test/a?b=c", "_WEB.https://feeds%2Etest/a%3Fb%3Dc", None),
        ("a\r\nB: c", "_WEB.a%0D%0AB:%20c", "a%0D%0AB: c"),
    ]:
        subscribe(server, topic, web.url)
        publish(server.pubsub, subject, b"x")
        assert web.wait_for_post().headers.get_all("Link") == [
            f'<{get_base_url(server)}/hub>; rel="hub", <{link or topic}>; rel="self"'
        ]


def test_publishes_started_and_ended_events(server, web):
    events = Subscription(server.pubsub, "$SUBGATE.websub.*")

    def read_event():
        message = next(events)
        data = json.loads(message.data)
        assert data["subject"] == 'a"b'
        return message.subject.split(".")[-1], data["subscribers"], data.get("reason")

    subscribe(server, 'a"b', web.url + "/1")
    subscribe(server, 'a"b', web.url + "/1")
    subscribe(server, 'a"b', web.url + "/2", lease_seconds=1)
    assert [read_event(), read_event()] == [("started", 1, None), ("started", 2, None)]
    assert read_event() == ("ended", 1, "its lease expired")
    request_and_wait(server, "unsubscribe", 'a"b', web.url + "/1")
    assert read_event() == ("ended", 0, "it unsubscribed")


@pytest.mark.parametrize("hangs", [True, False])
def test_verifications_are_bounded_and_rate_limited(start_server, web, hangs):
    server = start_server("--websub-max-verifications=4")
    web.on_get = web.block_until_released if hangs else lambda request: 404
    responses = (
        post_hub_form(server, "subscribe", topic=f"t{i}", callback=web.url) for i in range(200)
    )
    rejection = next(response for response in responses if response.status != 202)
    assert (rejection.status, rejection.headers["Retry-After"]) == (429, "1")
    assert get_verification_count(server, "throttled") == 1

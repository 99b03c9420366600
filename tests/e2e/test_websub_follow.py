"""The follower as a WebSub subscriber. Labels such as s1 are those of docs/websub.md."""

import base64
import gzip
import re
import time

import pytest
from calls import Subscription, expect_rpc_error, publish, publish_messages
from following import (
    TOPIC,
    FakeFeed,
    consume_news_durable,
    create_news_durable,
    send_push,
    send_verification,
)
from programs import wait_until
from stubs import pb
from web import (
    FAST_RETRY_FLAGS,
    FORM_HEADERS,
    Response,
    add_webhook,
    compute_signature,
    create_follow,
    get_base_url,
    list_callbacks,
    list_follows,
    send_request,
    wait_for_state,
    websub_pb,
)


@pytest.fixture
def server(start_server):
    return start_server(*FAST_RETRY_FLAGS)


@pytest.fixture
def feed(web):
    return FakeFeed(web)


def delete_follow(server, follow_id):
    server.admin.DeleteFollow(websub_pb.DeleteFollowRequest(id=follow_id))


def get_received_count(server, result):
    return server.get_metric("subgate_websub_received_total", result=result)


def test_d6_s1_s2_s3_s6_s8_discovers_and_subscribes(server, web, feed):
    forms = []
    for subject in ["one", "two"]:
        create_follow(server, feed.url + "/feed", subject)
        request = web.wait_for_post()
        assert request.path == "/hub"
        assert request.headers["Content-Type"] == FORM_HEADERS["Content-Type"]
        form = request.form
        assert (form["hub.mode"], form["hub.topic"]) == ("subscribe", TOPIC)
        assert re.fullmatch(get_base_url(server) + "/callbacks/[0-9a-f]{48}", form["hub.callback"])
        assert 32 <= len(form["hub.secret"]) < 200
        forms.append(form)
    assert all(forms[0][name] != forms[1][name] for name in ["hub.callback", "hub.secret"])


def test_d4_d5_d8_s10_follows_redirects_and_prefers_headers(server, web, feed):
    links = {"Link": '<a>; rel="hub", <me>; rel="self"'}
    web.on_get = lambda request: (
        Response(302, headers={"Location": "/moved/feed"})
        if request.path == "/"
        else Response(body=feed.render(), headers=links)
    )
    hub_responses = {
        "/moved/a": Response(307, headers={"Location": "/b"}),
        "/b": Response(308, headers={"Location": "/c"}),
        "/c": 202,
    }
    web.on_post = lambda request: hub_responses[request.path]
    create_follow(server, feed.url, "news")
    posts = [web.wait_for_post() for _ in hub_responses]
    assert [post.path for post in posts] == list(hub_responses)
    assert posts[2].form == posts[0].form
    assert posts[2].form["hub.topic"] == feed.url + "/moved/me"


def test_s12_to_s17_confirms_only_its_own_subscription(server, web, feed):
    create_follow(server, feed.url, "news")
    form = web.wait_for_post().form
    for override in [
        {"topic": "https://feeds.test/other"},
        {"mode": "unsubscribe"},
        *[{"challenge": text} for text in ["", "<script>", "a\0", "é", "a" * 2000]],
    ]:
        assert send_verification(form, **override).status == 404, override
    unknown_callback = form["hub.callback"][:-1] + "x"
    assert send_verification(form | {"hub.callback": unknown_callback}).status == 404

    response = send_verification(form, challenge="Az09+-./=_", lease_seconds=3600)
    assert (response.status, response.text) == (200, "Az09+-./=_")
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert list_follows(server)[0].expire_time.seconds < time.time() + 3601


def test_accepts_a_reconfirmation(server, feed):
    form = feed.follow_and_verify(server)
    assert send_verification(form, challenge="again", lease_seconds=7200).text == "again"
    assert list_follows(server)[0].expire_time.seconds > time.time() + 3601


def test_s20_to_s27_publishes_only_signed_content(server, feed):
    subscription = Subscription(server.pubsub, "news")
    form = feed.follow_and_verify(server)
    assert next(subscription).data == feed.render()
    wrong_signature = compute_signature("wrong", b"forged")
    for headers in [{}, {"X-Hub-Signature": wrong_signature}, {"X-Hub-Signature": "md5=00"}]:
        assert send_request(form["hub.callback"], b"forged", headers).status == 403
    assert get_received_count(server, "bad_signature") == 3
    headers = {"Content-Type": "text/xml; charset=latin1", "Link": '<other>; rel="self"'}
    for method in ["sha1", "sha256", "sha384", "sha512"]:
        assert send_push(form, b"\xe9" + method.encode(), method, **headers).status == 204
        message = next(subscription)
        assert message.data == b"\xe9" + method.encode()
        assert message.content_type == headers["Content-Type"]


def test_compressed_push_may_be_signed_before_or_after_compression(server, feed):
    subscription = Subscription(server.pubsub, "news")
    form = feed.follow_and_verify(server)
    encoding = {"Content-Encoding": "gzip"}
    assert send_push(form, gzip.compress(b"one"), **encoding).status == 204
    signature = {"X-Hub-Signature": compute_signature(form["hub.secret"], b"two")}
    assert send_push(form, gzip.compress(b"two"), **encoding, **signature).status == 204
    assert subscription.read_payloads_until(b"two") == [feed.render(), b"one"]


def test_responds_2xx_only_after_the_message_is_stored(server, web, feed):
    form = feed.follow_and_verify(server)
    create_news_durable(server, max_backlog_bytes=1500)
    assert [send_push(form, byte * 1000).status for byte in (b"x", b"y")] == [204, 429]
    server.restart(kill=True)
    assert next(consume_news_durable(server)).data == b"x" * 1000
    assert send_push(form, b"after the restart").status == 204
    assert wait_for_state(list_follows, server, "SUBSCRIBED")
    assert web.posts.empty()


def test_s5_s19_renews_after_discovery_and_changes_callback_only_with_the_hub(server, web, feed):
    form = feed.follow_and_verify(server, lease_seconds=1)
    assert web.wait_for_post().form == form
    feed.hubs = ["/other"]
    assert send_verification(form, lease_seconds=1).status == 200
    request = web.wait_for_post()
    assert request.path == "/other"
    assert request.form["hub.callback"] != form["hub.callback"]
    assert send_push(form, b"from the old hub").status == 410


def test_s11_denial_ends_the_subscription_until_the_follow_is_created_again(server, feed):
    form = feed.follow_and_verify(server)
    assert send_verification(form, mode="hub-error", reason="overloaded").status == 200
    assert "overloaded" in wait_for_state(list_follows, server, "SUBSCRIBED").last_error
    assert send_verification(form, mode="denied", reason="not allowed").status == 200
    assert "not allowed" in wait_for_state(list_follows, server, "DENIED").last_error
    assert send_push(form, b"x").status == 410
    feed.follow_and_verify(server)


def test_s18_unsubscribes_when_deleted(server, web, feed):
    form = feed.follow_and_verify(server)
    delete_follow(server, list_follows(server)[0].id)
    unsubscribe_form = web.wait_for_post().form
    assert unsubscribe_form["hub.mode"] == "unsubscribe"
    assert unsubscribe_form["hub.callback"] == form["hub.callback"]
    assert send_push(form, b"x").status == 410
    assert send_verification(unsubscribe_form, lease_seconds="invalid").text == "c-1"
    assert not list_follows(server.restart(kill=True))


def test_configured_hub_may_require_a_password_and_verify_before_it_responds(server, web):
    def respond_like_superfeedr(request):
        assert request.headers["Authorization"] == "Basic " + base64.b64encode(b"me:pw").decode()
        assert request.form["hub.verify"]
        assert send_verification(request.form).text == "c-1"
        return 204

    web.on_get = lambda request: 404
    web.on_post = respond_like_superfeedr
    create_follow(server, web.url, "news", hub=web.url.replace("//", "//me:pw@"), topic="given")
    assert wait_for_state(list_follows, server, "SUBSCRIBED").hub == web.url + "/"
    form = web.wait_for_post().form
    assert form["hub.topic"] == "given"

    # The URL has no content, so equal pushes are separate events.
    subscription = Subscription(server.pubsub, "news")
    for body in [b"rain", b"rain", b"end"]:
        assert send_push(form, body).status == 204
    assert subscription.read_payloads_until(b"end") == [b"rain", b"rain"]


def test_retries_a_hub_that_is_busy_or_does_not_verify(start_server, web, feed):
    server = start_server("--websub-timeout=300ms", *FAST_RETRY_FLAGS)
    request_times = []

    def respond_busy_once(request):
        request_times.append(time.monotonic())
        return Response(503, headers={"Retry-After": 1}) if len(request_times) == 1 else 202

    web.on_post = respond_busy_once
    create_follow(server, feed.url, "news")
    server.log.wait_for("has not verified the subscription; check that it can reach")
    forms = [web.wait_for_post().form for _ in range(3)]
    assert forms[0] == forms[2]
    assert request_times[1] - request_times[0] > 0.9
    assert send_verification(forms[2]).status == 200


def test_tries_the_next_hub_after_an_error_or_a_denial(server, web, feed):
    feed.hubs = ["/down", "/denying", "/working"]
    web.on_post = lambda request: 500 if request.path == "/down" else 202
    create_follow(server, feed.url, "news")
    requests = [web.wait_for_post(), web.wait_for_post()]
    assert send_verification(requests[1].form, mode="denied").status == 200
    requests.append(wait_until(lambda: (post := web.wait_for_post()).path != "/down" and post))
    assert [request.path for request in requests] == feed.hubs
    assert len({request.form["hub.callback"] for request in requests}) == 3
    assert send_verification(requests[2].form).status == 200
    assert wait_for_state(list_follows, server, "SUBSCRIBED").hub == feed.url + "/working"


def test_settings_file_declares_follows(start_server, web, feed):
    server = start_server(config=f"follow:\n  - url: {feed.url}\n    subject: news\n")
    send_verification(web.wait_for_post().form, lease_seconds=3600)
    follow = wait_for_state(list_follows, server.restart(), "SUBSCRIBED")
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "settings file"):
        delete_follow(server, follow.id)
    server.config = None
    assert not list_follows(server.restart())
    assert web.wait_for_post().form["hub.mode"] == "unsubscribe"


def test_rejects_an_invalid_follow(server, web):
    for fields, expected_text in [
        ({"url": "feed.xml"}, "http://HOST"),
        ({"hub": "nowhere"}, "hub: "),
        ({"hub": web.url, "poll": True}, "not both"),
        ({"headers": ["no colon"]}, "Name: value"),
        ({"poll_interval": {"seconds": -1}}, "interval"),
    ]:
        with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", expected_text):
            create_follow(server, **{"url": web.url, "subject": "a"} | fields)
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
        create_follow(server, web.url, "a.*")
    with expect_rpc_error("NOT_FOUND", "WEBSUB_NOT_FOUND"):
        delete_follow(server, "none")


def test_two_gateways_follow_each_other_without_a_loop(start_server):
    first, second = start_server(), start_server()
    subscriptions = [Subscription(server.pubsub, "chat") for server in (first, second)]
    for local, remote in [(first, second), (second, first)]:
        create_follow(local, get_base_url(remote) + "/topics/chat", "chat")
        wait_until(lambda remote=remote: list_callbacks(remote))

    message = pb.Message(
        subject="chat", data=b"hi", key="k", content_type="a/b", headers={"Ü": " x"}
    )
    publish_messages(first.pubsub, message)
    copy = next(subscriptions[1])
    assert (copy.data, copy.key, copy.content_type, copy.headers["Ü"]) == (b"hi", "k", "a/b", " x")
    publish(second.pubsub, "chat", b"back")
    for server in (first, second):
        wait_until(lambda server=server: get_received_count(server, "looped") == 1)
    publish(first.pubsub, "chat", b"same", b"same", b"end")
    assert subscriptions[0].read_payloads_until(b"end") == [b"hi", b"back", b"same", b"same"]
    assert subscriptions[1].read_payloads_until(b"end") == [b"back", b"same", b"same"]


def test_webhook_to_the_gateway_itself_does_not_loop(server):
    add_webhook(server, "a", get_base_url(server) + "/topics/a")
    publish(server.pubsub, "a", b"x")
    wait_until(lambda: get_received_count(server, "looped"))
    assert get_received_count(server, "published") == 0

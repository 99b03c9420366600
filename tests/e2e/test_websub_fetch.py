"""How a follow fetches its URL: headers, redirects, credentials, encodings and errors."""

import base64
import gzip
import json
import time

import pytest
from calls import Subscription
from following import SHORT_INTERVAL, TOPIC, FakeFeed, send_push, send_verification
from programs import wait_until
from web import FAST_RETRY_FLAGS, Response, create_follow, list_follows, wait_for_state, websub_pb

BASIC_CREDENTIALS = base64.b64encode(b"hush-user:hush-password").decode()


@pytest.fixture
def server(start_server):
    return start_server(*FAST_RETRY_FLAGS)


def add_credentials(url):
    return url.replace("//", "//hush-user:hush-password@")


def make_redirect(location, **headers):
    return Response(302, headers={"Location": location} | headers)


def assert_no_secret(text):
    assert "hush" not in text
    assert BASIC_CREDENTIALS not in text


def format_request(request):
    return f"{request.target} {request.headers} {request.body}"


def test_polls_conditionally_and_publishes_changes(server, web):
    content = {"version": "1"}

    def serve_api(request):
        etag = f'"{content["version"]}"'
        if request.headers["If-None-Match"] == etag:
            return 304
        headers = {"ETag": etag, "Last-Modified": "then", "Content-Type": "application/json"}
        return Response(body=json.dumps(content).encode(), headers=headers)

    web.on_get = serve_api
    subscription = Subscription(server.pubsub, "api")
    create_follow(server, web.url, "api", headers=["X-Key: k"], poll_interval=SHORT_INTERVAL)
    message = next(subscription)
    assert (message.data, message.content_type) == (b'{"version": "1"}', "application/json")
    headers = [web.wait_for_get().headers for _ in range(3)][-1]
    assert (headers["X-Key"], headers["If-Modified-Since"]) == ("k", "then")
    content["version"] = "2"
    assert subscription.read_payloads_until(b'{"version": "2"}') == []


@pytest.mark.parametrize("links", ["</hub>; rel=hub", "<hub>; rel=hub, <feed>; rel=self", None])
def test_hub_receives_no_credential_of_the_follow(server, web, links):
    web.on_get = lambda request: Response(body=b"content", headers={"Link": links or ""})
    subscription = Subscription(server.pubsub, "news")
    follow = create_follow(
        server,
        add_credentials(web.url) + "/feed",
        "news",
        hub="" if links else web.url + "/hub",
        headers=["X-Key: hush-key"],
    )
    assert web.wait_for_get().headers["Authorization"] == "Basic " + BASIC_CREDENTIALS
    subscribe_request = web.wait_for_post()
    assert subscribe_request.form["hub.topic"] == web.url + "/feed"
    assert_no_secret(f"{next(subscription)} {list_follows(server)}")
    server.admin.DeleteFollow(websub_pb.DeleteFollowRequest(id=follow.id))
    for request in [subscribe_request, web.wait_for_post()]:
        assert_no_secret(format_request(request))
    assert_no_secret(server.log.text)


def test_user_header_replaces_the_default(server, web):
    headers = ["user-agent: reader/1", "Authorization: Bearer token", "If-None-Match: mine"]
    web.on_get = lambda request: Response(body=b"content", headers={"ETag": "theirs"})
    create_follow(
        server, add_credentials(web.url), "news", headers=headers, poll_interval=SHORT_INTERVAL
    )
    request = [web.wait_for_get() for _ in range(2)][-1]
    for name, value in (header.split(": ") for header in headers):
        assert request.headers.get_all(name) == [value]


def test_redirects_keep_credentials_in_one_origin_and_conditions_everywhere(server, web, new_web):
    cdn = new_web()
    targets = {"/": web.url + "/absolute", "/absolute": "relative", "/relative": cdn.url}
    cookie = {"Set-Cookie": "session=hush-cookie"}
    web.on_get = lambda request: make_redirect(targets[request.path], **cookie)
    cdn.on_get = lambda request: Response(
        body=b"x", headers={"ETag": "v1", "Last-Modified": "then"}
    )
    url = add_credentials(web.url)
    create_follow(server, url, "news", headers=["X-Key: hush-key"], poll_interval=SHORT_INTERVAL)
    for path in targets:
        request = web.wait_for_get()
        assert (request.path, request.headers["X-Key"]) == (path, "hush-key")
        assert request.headers["Authorization"] == "Basic " + BASIC_CREDENTIALS
    first, second = cdn.wait_for_get(), cdn.wait_for_get()
    assert_no_secret(format_request(first) + format_request(second))
    assert (second.headers["If-None-Match"], second.headers["If-Modified-Since"]) == ("v1", "then")


def test_redirect_of_a_hub_does_not_forward_its_password(server, web, new_web):
    other_hub = new_web()
    web.on_post = lambda request: Response(307, headers={"Location": other_hub.url})
    create_follow(server, web.url, "news", hub=add_credentials(web.url))
    assert_no_secret(format_request(other_hub.wait_for_post()))


def test_cookies_last_for_one_redirect_chain(server, web):
    def require_consent(request):
        if request.path == "/consent":
            return make_redirect("/", **{"Set-Cookie": "consent=yes; Path=/"})
        if "consent=yes" not in request.headers["Cookie"]:
            return make_redirect("/consent")
        return Response(body=b"content")

    web.on_get = require_consent
    create_follow(server, web.url, "news", headers=["Cookie: a=1"], poll_interval=SHORT_INTERVAL)
    cookies = [web.wait_for_get().headers.get_all("Cookie") for _ in range(4)]
    assert cookies == [["a=1"], ["a=1"], ["consent=yes; a=1"], ["a=1"]]


def test_errors_quote_the_response_without_echoed_secrets(server, web):
    def echo_credentials(request):
        echoed = [request.headers["Authorization"], request.headers["X-Key"], request.target]
        return Response(401, f"bad\n\x1b key: {echoed} hush-password".encode())

    def echo_form(request):
        form = request.form
        return Response(400, f"bad form: {form['hub.secret']} {form['hub.callback']}".encode())

    web.on_get, web.on_post = echo_credentials, echo_form
    url = add_credentials(web.url) + "/?key=hush-query"
    create_follow(server, url, "news", hub=web.url, headers=["X-Key: Token hush-key"])
    form = web.wait_for_post().form
    wait_until(lambda: list_follows(server)[0].last_error.count("HTTP status") == 2)
    error = list_follows(server)[0].last_error
    assert r'HTTP status 401: "bad \x1b key:' in error
    assert 'HTTP status 400: "bad form:' in error
    send_verification(form, mode="denied", reason="no access to " + url)
    server.log.wait_for("no access to")
    shown_text = error + server.log.text + str(list_follows(server))
    assert_no_secret(shown_text)
    assert form["hub.secret"] not in shown_text
    assert form["hub.callback"] not in shown_text


def test_waits_at_least_the_interval_after_a_429(server, web):
    request_times = []

    def respond_rate_limited(request):
        request_times.append(time.monotonic())
        return 429

    web.on_get = respond_rate_limited
    create_follow(server, web.url, "news", poll_interval={"nanos": 500_000_000})
    wait_until(lambda: len(request_times) >= 2)
    assert request_times[1] - request_times[0] > 0.45


def test_compressed_feed_is_decoded_with_its_http_charset(server, web):
    body = '<feed xml:base="/блог/"><link rel="hub" href="hub"/></feed>'.encode("koi8-r")
    headers = {"Content-Type": "application/atom+xml; charset=KOI8-R", "Content-Encoding": "gzip"}
    web.on_get = lambda request: Response(body=gzip.compress(body), headers=headers)
    subscription = Subscription(server.pubsub, "news")
    create_follow(server, web.url, "news")
    assert web.wait_for_post().path == "/%D0%B1%D0%BB%D0%BE%D0%B3/hub"
    assert next(subscription).data == body


def test_subscribes_to_a_feed_that_exceeds_the_message_limit(server, web):
    feed = FakeFeed(web)
    feed.set_title("x" * 2_000_000)
    subscription = Subscription(server.pubsub, "news")
    form = feed.follow_and_verify(server)
    assert form["hub.topic"] == TOPIC
    assert "exceeds the limit" in wait_for_state(list_follows, server, "SUBSCRIBED").last_error
    assert send_push(form, b"new entry").status == 204
    assert next(subscription).data == b"new entry"


def test_discovery_loads_no_external_entity(server, web):
    body = f"""<!DOCTYPE feed SYSTEM "{web.url}/dtd" [<!ENTITY % p SYSTEM "{web.url}/p"> %p;
        <!ENTITY e SYSTEM "{web.url}/e">]><feed>&e;<link rel="hub" href="/hub"/></feed>"""
    web.on_get = lambda request: Response(body=body.encode())
    create_follow(server, web.url, "news")
    web.wait_for_post()
    assert web.wait_for_get().path == "/"
    assert web.gets.empty()

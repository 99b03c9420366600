"""Authorization on the HTTP port, and the limits on outbound requests to the test's own servers."""

import base64
import ssl

import pytest
from calls import Subscription, expect_rpc_error, publish
from certificates import Authority
from identities import (
    create_identity_stubs,
    get_token,
    make_identity_settings,
    rewrite_settings,
    wait_for_reload,
)
from programs import run_program
from web import (
    Response,
    add_webhook,
    create_follow,
    echo_challenge,
    get_base_url,
    list_callbacks,
    list_follows,
    post_hub_form,
    request_and_wait,
    send_request,
    subscribe,
    wait_for_state,
)

# No request is sent to this URL.
PUBLIC_URL_FLAG = "--public-url=https://gateway.test/ws"
ALLOW_LOOPBACK_FLAG = "--websub-allow-network=127.0.0.1/32"


def make_bearer_header(name):
    return {"Authorization": f"Bearer {get_token(name)}"}


def get_route_statuses(server, web, subject, headers=None):
    """Returns the HTTP statuses of a subscription, a read, and the three kinds of publish."""
    base = get_base_url(server)
    return [
        post_hub_form(server, "subscribe", headers, topic=subject, callback=web.url).status,
        send_request(f"{base}/topics/{subject}", None, headers).status,
        send_request(f"{base}/topics/{subject}", b"x", headers).status,
        send_request(f"{base}/hub?hub.mode=publish&hub.topic={subject}", b"x", headers).status,
        post_hub_form(
            server, "publish", (headers or {}) | {"x-ballerina-publisher": "event"}, topic=subject
        ).status,
    ]


ALLOWED, READ_ONLY, FORBIDDEN = [202, 200, 200, 200, 200], [202, 200, 403, 403, 403], [403] * 5
NEEDS_CREDENTIAL = [401] * 5


@pytest.mark.parametrize(
    ("headers", "outcome"),
    [
        ({"Origin": "https://page.test"}, FORBIDDEN),
        ({"Origin": "null"}, FORBIDDEN),
        ({"Sec-Fetch-Site": "cross-site"}, FORBIDDEN),
        ({"Host": "rebound.test:9000"}, FORBIDDEN),
        ({"Host": "localhost.rebound.test"}, FORBIDDEN),
        ({"Host": "LOCALHOST:1", "Sec-Fetch-Site": "none"}, ALLOWED),
    ],
)
def test_web_page_cannot_subscribe_or_publish(server, web, headers, outcome):
    assert get_route_statuses(server, web, "a", headers) == outcome


def test_public_url_denies_anonymous_callers_by_default(start_server, web):
    server = start_server(PUBLIC_URL_FLAG, ALLOW_LOOPBACK_FLAG)
    assert get_route_statuses(server, web, "a") == NEEDS_CREDENTIAL
    assert post_hub_form(server, "publish", url=web.url).status == 401
    assert web.gets.empty()


def test_anonymous_callers_are_limited_to_public_subjects(start_server, web):
    server = start_server(
        PUBLIC_URL_FLAG,
        ALLOW_LOOPBACK_FLAG,
        "--public-subscribe=news.*",
        "--public-publish=news.in",
    )
    assert get_route_statuses(server, web, "news.in", {"Host": "gateway.test"}) == ALLOWED
    assert get_route_statuses(server, web, "news.out") == [202, 200, 401, 401, 401]
    for wide in ["news.>", ">", "*.in", "$SUBGATE.>"]:
        assert post_hub_form(server, "subscribe", topic=wide, callback=web.url).status == 401
    assert send_request(get_base_url(server) + "/topics/news.in").headers["Link"] == (
        '<https://gateway.test/ws/hub>; rel="hub", '
        '<https://gateway.test/ws/topics/news.in>; rel="self"'
    )


def test_public_url_blocks_all_outbound_requests_to_loopback(start_server, web):
    server = start_server(PUBLIC_URL_FLAG, "--public-subscribe=a", "--public-publish=_WEB.*")
    for response in [
        post_hub_form(server, "subscribe", topic="a", callback=web.url),
        post_hub_form(server, "publish", url=web.url),
    ]:
        assert (response.status, "--websub-allow-network" in response.text) == (403, True)
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "is loopback"):
        add_webhook(server, "a", web.url)

    by_name = f"http://localhost:{web.port}"
    request_and_wait(server, "subscribe", "a", by_name, "failed")
    post_hub_form(server, "publish", url=by_name)
    server.log.wait_for("pinged topic .* is loopback")
    create_follow(server, by_name, "b")
    assert "is loopback" in wait_for_state(list_follows, server, "FAILING").last_error
    add_webhook(server, "c", by_name)
    publish(server.pubsub, "c", b"x")
    assert "is loopback" in wait_for_state(list_callbacks, server, "FAILING").last_error
    assert web.gets.empty()
    assert web.posts.empty()


def test_anonymous_local_subscriber_is_limited_to_loopback_callbacks(start_server, web):
    # A connection to 0.0.0.0 reaches `web` on this machine, but the address is not loopback.
    server = start_server("--websub-allow-network=0.0.0.0/32")
    by_address, by_name = f"http://0.0.0.0:{web.port}", f"http://0:{web.port}"
    # The webhook leaves an open connection, which the subscriber's requests must not reuse.
    add_webhook(server, "b", by_name)
    publish(server.pubsub, "b", b"x")
    web.wait_for_post()

    response = post_hub_form(server, "subscribe", topic="a", callback=by_address)
    assert (response.status, "--public-subscribe" in response.text) == (403, True)
    request_and_wait(server, "subscribe", "a", by_name, "failed")
    server.log.wait_for("cannot verify .* not a loopback address")
    assert web.gets.empty()
    subscribe(server, "a", f"http://localhost:{web.port}")


def test_loopback_limit_applies_to_deliveries_of_stored_subscriptions(start_server, web):
    server = start_server(
        "--websub-allow-network=0.0.0.0/32", PUBLIC_URL_FLAG, "--public-subscribe=a"
    )
    subscribe(server, "a", f"http://0:{web.port}")
    server.flags.remove(PUBLIC_URL_FLAG)
    server.restart()
    publish(server.pubsub, "a", b"public")
    assert web.wait_for_post().body == b"public"

    server.flags.remove("--public-subscribe=a")
    server.restart()
    publish(server.pubsub, "a", b"private")
    assert "not a loopback address" in wait_for_state(list_callbacks, server, "FAILING").last_error
    assert web.posts.empty()


def test_callbacks_count_against_max_subscriptions(start_server, web, tmp_path):
    permissions = {"subscribe": ["*"], "max_subscriptions": 2}
    server = start_server(config=make_identity_settings(tmp_path, ann=permissions, bob=permissions))
    ann, bob = make_bearer_header("ann"), make_bearer_header("bob")
    for topic in "aba":
        subscribe(server, topic, web.url, headers=ann)
        web.wait_for_get()
    server.restart()
    request_and_wait(server, "subscribe", "c", web.url, "denied", headers=ann)
    assert "max_subscriptions of 2" in web.wait_for_get().query["hub.reason"]
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "max_subscriptions"):
        Subscription(create_identity_stubs(server, "ann"), "c")

    # A renewal by another identity, an unsubscription and a failed verification each free a slot.
    subscribe(server, "a", web.url, headers=bob)
    request_and_wait(server, "unsubscribe", "b", web.url, headers=ann)
    web.on_get = lambda request: 404
    request_and_wait(server, "subscribe", "c", web.url, "failed", headers=ann)
    web.on_get = echo_challenge
    for topic in "de":
        subscribe(server, topic, web.url, headers=ann)


def test_caller_with_credential_may_use_any_host_name(start_server, web, tmp_path):
    config = make_identity_settings(tmp_path, ann={"publish": ["a"], "subscribe": ["a"]})
    public_flags = [
        PUBLIC_URL_FLAG,
        ALLOW_LOOPBACK_FLAG,
        "--public-publish=a",
        "--public-subscribe=a",
    ]
    server = start_server(*public_flags, config=config)
    host = {"Host": "subgate:9000"}
    authenticated = host | make_bearer_header("ann")
    assert get_route_statuses(server, web, "a", authenticated) == ALLOWED
    assert get_route_statuses(server, web, "a", host) == FORBIDDEN
    assert (
        get_route_statuses(server, web, "a", host | make_bearer_header("unknown"))
        == NEEDS_CREDENTIAL
    )
    assert (
        get_route_statuses(server, web, "a", authenticated | {"Origin": "https://page.test"})
        == FORBIDDEN
    )
    for method in ["GET", "HEAD"]:
        assert send_request(get_base_url(server) + "/", None, host, method).status == 200


def test_unchecked_token_does_not_bypass_host_check(server, web):
    headers = {"Host": "rebound.test", "Authorization": "Bearer anything"}
    assert get_route_statuses(server, web, "a", headers) == FORBIDDEN


def test_public_ping_allows_urls_below_prefix(start_server, web):
    server = start_server(PUBLIC_URL_FLAG, ALLOW_LOOPBACK_FLAG, f"--public-ping={web.url}/blog")
    subscription = Subscription(server.pubsub, "_WEB.*")
    web.on_get = lambda request: Response(body=request.target.encode())
    for path in ["/blogger", "/", "/blog/../admin", "/blog/%2e%2E/admin"]:
        urls = [web.url + "/blog/feed", web.url + path]
        assert post_hub_form(server, "publish", url=urls).status == 401
    content_url = f"{get_base_url(server)}/hub?hub.mode=publish&hub.topic={web.url}/blog/feed"
    assert send_request(content_url, b"forged").status == 401
    assert web.gets.empty()

    paths = ["/blog", "/blog/?feed=rss2", "/blog/tag/news/feed/", "/blog/author/ann/feed/"]
    assert post_hub_form(server, "publish", url=[web.url + path for path in paths]).status == 204
    assert {next(subscription).data.decode() for _ in paths} == set(paths)


def test_lease_ends_when_subject_is_no_longer_permitted(server, web):
    subscribe(server, "a", web.url)
    web.wait_for_get()
    server.flags += [PUBLIC_URL_FLAG, ALLOW_LOOPBACK_FLAG]
    server.restart()
    assert web.wait_for_get().query["hub.mode"] == "denied"
    wait_for_state(list_callbacks, server, "EXPIRED")


def test_authorization_of_each_route_for_each_caller(start_server, web, tmp_path):
    writer = {"publish": ["a.*"], "subscribe": ["a.>"], "subscribe_deny": ["a.secret"]}
    others = {"admin": {"admin": True}, "expired": writer | {"expires": "2020-01-01"}}
    config = make_identity_settings(
        tmp_path, writer=writer, reader={"subscribe": ["a.b"]}, **others
    )
    server = start_server(config=config)
    basic = base64.b64encode(b"anyone:" + get_token("reader").encode()).decode()
    assert get_route_statuses(server, web, "a.b", make_bearer_header("writer")) == ALLOWED
    assert get_route_statuses(server, web, "a.b", {"Authorization": f"Basic {basic}"}) == READ_ONLY
    assert get_route_statuses(server, web, "c", make_bearer_header("writer")) == FORBIDDEN
    assert get_route_statuses(server, web, "a.b") == NEEDS_CREDENTIAL
    assert get_route_statuses(server, web, "a.b", make_bearer_header("admin")) == FORBIDDEN
    for name in ["unknown", "expired"]:
        assert get_route_statuses(server, web, "a.b", make_bearer_header(name)) == NEEDS_CREDENTIAL
    for headers in [{}, make_bearer_header("admin")]:
        assert send_request(get_base_url(server) + "/callbacks/guess", b"x", headers).status == 410
    assert post_hub_form(server, "unsubscribe", topic="a.b", callback=web.url).status == 401
    assert (
        post_hub_form(
            server, "subscribe", make_bearer_header("writer"), topic="a.*", callback=web.url
        ).status
        == 403
    )


def test_removed_identity_loses_subscriptions(start_server, new_web, tmp_path):
    permissions = {"publish": ["a"], "subscribe": ["a"]}
    server = start_server(config=make_identity_settings(tmp_path, ann=permissions, bob=permissions))
    kept, lost = new_web(), new_web()
    subscribe(server, "a", kept.url, headers=make_bearer_header("ann"))
    subscribe(server, "a", lost.url, headers=make_bearer_header("bob"))
    server.restart()
    rewrite_settings(server, make_identity_settings(tmp_path, ann=permissions))
    assert [lost.wait_for_get().query["hub.mode"] for _ in range(2)] == ["subscribe", "denied"]
    publish(create_identity_stubs(server, "ann"), "a", b"x")
    assert kept.wait_for_post().body == b"x"
    assert lost.posts.empty()


def create_tls_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    return context


def test_h36_https_callback_requires_trusted_certificate_for_host(start_server, new_web, tmp_path):
    trusted, other = Authority(tmp_path), Authority(tmp_path, "other")
    server = start_server(f"--websub-ca-file={trusted.path}")
    good = new_web(tls=create_tls_context(trusted.issue_for_server()))
    for url in [good.url, f"https://localhost:{good.port}"]:
        subscribe(server, "a", url)
    publish(server.pubsub, "a", b"x" * 100_000)
    assert [len(good.wait_for_post().body) for _ in range(2)] == [100_000] * 2

    misnamed = new_web(tls=create_tls_context(trusted.issue("elsewhere", "DNS:elsewhere.test")))
    untrusted = new_web(tls=create_tls_context(other.issue_for_server()))
    for url, error in [
        (misnamed.url, "IP address mismatch"),
        (f"https://localhost:{misnamed.port}", "hostname mismatch"),
        (untrusted.url, "unable to get local issuer"),
    ]:
        request_and_wait(server, "subscribe", "b", url, "failed")
        server.log.wait_for(f"TLS failed: {error}")

    plain = new_web()
    good.on_get = lambda request: Response(302, headers={"Location": plain.url})
    create_follow(server, good.url, "c")
    assert "from HTTPS to HTTP" in wait_for_state(list_follows, server, "FAILING").last_error
    assert misnamed.gets.empty()
    assert untrusted.gets.empty()
    assert plain.gets.empty()


def test_s4_tls_applies_to_port_and_callback_urls(start_server, web, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue_for_server()
    web.on_get = lambda request: Response(headers={"Link": "</hub>; rel=hub"})
    config = f"follow: [{{url: '{web.url}', subject: news}}]"
    server = start_server(f"--tls-cert={certificate}", f"--tls-key={key}", config=config)
    base = get_base_url(server).replace("http:", "https:")
    assert web.wait_for_post().form["hub.callback"].startswith(base + "/callbacks/")
    old = ssl.create_default_context(cafile=authority.path)
    assert send_request(base + "/topics/a", b"x" * 100_000, tls=old).status == 200
    with pytest.raises(ConnectionError):
        send_request(get_base_url(server) + "/topics/a")

    successor = Authority(tmp_path, "successor")
    wait_for_reload(server, successor.issue_for_server)
    assert (
        send_request(
            base + "/topics/a", tls=ssl.create_default_context(cafile=successor.path)
        ).status
        == 200
    )


def test_client_certificate_authenticates_identity(start_server, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue_for_server()
    server = start_server(
        f"--tls-cert={certificate}",
        f"--tls-key={key}",
        f"--tls-client-ca={authority.path}",
        config="identities: [{name: ann, certificate: ['spiffe://test/ann', plain], publish: [a]}]",
    )

    def post(subject, client):
        context = ssl.create_default_context(cafile=authority.path)
        if client:
            context.load_cert_chain(*client)
        return send_request(
            f"https://{server.listeners['http'][0]}/topics/{subject}", b"", tls=context
        ).status

    ann = authority.issue("ann", "URI:spiffe://test/ann")
    assert [post("a", ann), post("b", ann), post("a", authority.issue("plain"))] == [200, 403, 200]
    assert post("a", authority.issue("plain", "DNS:somebody.test")) == 401
    for untrusted_client in [
        None,
        Authority(tmp_path, "other").issue("forged", "URI:spiffe://test/ann"),
    ]:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            post("a", untrusted_client)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--websub-allow-network=10.0.0.0/40", "is not a network"),
        ("--public-ping=blog.test", "http://HOST"),
        ("--public-ping=http://blog.test/?a", "query"),
        ("--public-url=gateway.test", "http://HOST"),
        ("--public-url=http://gateway.test/?a", "query"),
    ],
)
def test_invalid_setting_error_names_flag(flag, words):
    result = run_program("subgate-server", "--check-config", flag)
    assert result.returncode == 2
    assert words in result.stderr
    assert flag.split("=")[0] in result.stderr

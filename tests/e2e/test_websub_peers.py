"""Interoperability with third-party WebSub subscribers, hubs and publishers."""

import os
from pathlib import Path

import pytest
from calls import Subscription, publish
from programs import wait_until
from web import (
    Response,
    create_follow,
    get_base_url,
    get_verification_count,
    list_callbacks,
    list_follows,
    send_request,
    subscribe,
    wait_for_state,
    websub_pb,
)

pytestmark = pytest.mark.external

PEERS = Path(__file__).parent / "peers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "subgate"
FLASK_PYTHON = CACHE / "flask-websub/bin/python"


@pytest.mark.parametrize(
    ("topic", "subject"),
    [("{base}/topics/news", "news"), ("Colombo", "Colombo"), ("New York", "_WEB.New%20York")],
)
def test_npm_pubsubhubbub_subscribes(server, spawn, topic, subject):
    base = get_base_url(server)
    node = spawn(
        ["node", PEERS / "node_subscriber.js", base + "/hub", topic.format(base=base)],
        env={"NODE_PATH": str(CACHE / "npm/node_modules")},
    )
    node.stdout.wait_for("verified subscribe")
    publish(server.pubsub, subject, "héllo".encode(), b"leave")
    node.stdout.wait_for("content héllo\ncontent leave\nverified unsubscribe")
    wait_until(lambda: not list_callbacks(server))


def test_flask_websub_discovers_subscribes_renews_and_unsubscribes(server, spawn, tmp_path):
    topic = get_base_url(server) + "/topics/news"
    flask = spawn([FLASK_PYTHON, PEERS / "flask_subscriber.py", topic, tmp_path])
    flask.stdout.wait_for("verified subscribe")
    publish(server.pubsub, "news", b"renew")
    wait_until(lambda: get_verification_count(server, "verified") == 2)
    publish(server.pubsub, "news", "héllo".encode(), b"leave")
    flask.stdout.wait_for("content héllo\ncontent leave\nverified unsubscribe")
    wait_until(lambda: not list_callbacks(server))


def test_follows_flask_websub_hub(server, spawn, tmp_path):
    flask = spawn([FLASK_PYTHON, PEERS / "flask_hub.py", 0, tmp_path])
    topic = "http://127.0.0.1:" + flask.stdout.wait_for(r"listening on (\d+)\n")[1] + "/topic"
    subscription = Subscription(server.pubsub, "news")
    create_follow(server, topic, "news")
    flask.stderr.wait_for(r"POST /hub.* 202")
    followed = wait_for_state(list_follows, server, "SUBSCRIBED")
    send_request(topic, b"\xffnews", {"Content-Type": "application/x-news"})
    message = next(subscription)
    assert (message.data, message.content_type) == (b"\xffnews", "application/x-news")

    server.admin.DeleteFollow(websub_pb.DeleteFollowRequest(id=followed.id))
    flask.stderr.wait_for(r"(?s)POST /hub.*POST /hub")
    assert "Cannot verify" not in flask.stderr.text


def test_php_publisher_pings(server, spawn, web, new_web):
    blog = new_web()
    blog.on_get = lambda request: Response(body=request.target.encode())
    topics = [blog.url + "/feed", blog.url + "/?feed=comments"]
    for topic in topics:
        subscribe(server, topic, web.url)
    php = spawn(["php", PEERS / "php_publisher.php", get_base_url(server) + "/hub", *topics])
    assert php.wait() == 0, php.stdout.text + php.stderr.text
    assert {web.wait_for_post().body for _ in topics} == {b"/feed", b"/?feed=comments"}

"""Helpers for the tests of follows: a feed with a hub, and the requests that a hub sends."""

from urllib.parse import urlencode
from xml.sax.saxutils import quoteattr

from calls import Subscription
from stubs import admin_pb
from web import Response, compute_signature, create_follow, send_request

TOPIC = "https://feeds.test/self?a=1&b=ü"
SHORT_INTERVAL = {"nanos": 10_000_000}
LONG_INTERVAL = {"seconds": 3600}


class FakeFeed:
    """Makes `web` serve an Atom feed, and accept requests to its hubs without verifying them."""

    def __init__(self, web):
        self.web = web
        self.url = web.url
        self.hubs = ["/hub"]
        self.title = "first"
        web.on_get = lambda request: Response(body=self.render())
        web.on_post = lambda request: 202

    def render(self, title=None):
        links = [("hub", hub) for hub in self.hubs] + [("self", TOPIC)]
        elements = "".join(f'<link rel="{rel}" href={quoteattr(href)}/>' for rel, href in links)
        return f"<feed>{elements}<title>{title or self.title}</title></feed>".encode()

    def set_title(self, title):
        """Changes the feed, and returns its new body."""
        self.title = title
        return self.render()

    def follow_and_verify(self, server, lease_seconds=3600, **fields):
        """Follows the feed into `news`, and returns the form of the verified request."""
        create_follow(server, self.url, "news", **fields)
        form = self.web.wait_for_post().form
        assert send_verification(form, lease_seconds=lease_seconds).status == 200
        return form


def send_verification(form, **overrides):
    """Sends the verification of the request `form`. Each keyword sets a `hub.` parameter."""
    fields = {"mode": form["hub.mode"], "topic": form["hub.topic"], "challenge": "c-1"}
    query = {f"hub.{name}": value for name, value in (fields | overrides).items()}
    return send_request(f"{form['hub.callback']}?{urlencode(query)}")


def send_push(form, body, method="sha256", **headers):
    """Sends signed content to the callback of the request `form`."""
    signature = {"X-Hub-Signature": compute_signature(form["hub.secret"], body, method)}
    return send_request(form["hub.callback"], body, signature | headers)


def create_news_durable(server, **fields):
    config = admin_pb.DurableConfig(name="news", subjects=["news"], **fields)
    server.admin.CreateDurable(admin_pb.CreateDurableRequest(config=config))


def consume_news_durable(server):
    return Subscription(server.pubsub, durable="news", max_in_flight=100)

"""WebSub on several gateways that share a NATS server."""

import itertools
import threading

import pytest
from calls import Subscription, publish
from following import SHORT_INTERVAL, FakeFeed, send_push, send_verification
from programs import TIMEOUT, wait_until
from stubs import admin_pb
from web import (
    FAST_RETRY_FLAGS,
    Response,
    add_webhook,
    create_follow,
    echo_challenge,
    get_base_url,
    get_verification_count,
    list_callbacks,
    list_dead_letters,
    list_follows,
    post_hub_form,
    request_and_wait,
    subscribe,
    wait_for_state,
    websub_pb,
)

pytestmark = pytest.mark.external

PUBLIC = "http://gateways.test"


@pytest.fixture
def gateways(nats, start_server):
    """Three gateways with one public URL. The first is the leader."""
    flags = [
        *nats.flags,
        *FAST_RETRY_FLAGS,
        f"--public-url={PUBLIC}",
        "--public-subscribe=>",
        "--websub-allow-network=127.0.0.0/8",
    ]
    leader = start_server(*flags)
    leader.log.wait_for("now leads WebSub")
    return leader, start_server(*flags), start_server(*flags)


def at(gateway, form):
    """Returns `form` with its callback URL pointing at `gateway`, as a load balancer routes it."""
    return form | {"hub.callback": form["hub.callback"].replace(PUBLIC, get_base_url(gateway))}


def test_each_message_is_delivered_once_across_gateways(gateways, web):
    leader, second, third = gateways
    events = Subscription(third.pubsub, "$SUBGATE.websub.*")
    subscribe(second, "a", web.url)
    assert next(events).subject == "$SUBGATE.websub.started"
    bodies = [b"%d" % i for i in range(30)]
    for body, gateway in zip([*bodies, b"end"], itertools.cycle(gateways)):
        publish(gateway.pubsub, "a", body)
    assert web.read_payloads_until(b"end") == bodies

    request_and_wait(third, "unsubscribe", "a", web.url)
    assert next(events).subject == "$SUBGATE.websub.ended"
    wait_until(lambda: not any(list_callbacks(gateway) for gateway in gateways))
    subscribe(third, "a", web.url)
    publish(leader.pubsub, "a", b"again")
    assert web.read_payloads_until(b"again") == []


def test_failed_verification_keeps_reservation_on_another_gateway(gateways, web):
    leader, second, third = gateways

    def fail_duplicate_then_confirm(request):
        web.on_get = lambda request: 404
        request_and_wait(third, "subscribe", "a", web.url, result="failed")
        # No other gateway has reserved this callback, so its durable must be deleted.
        request_and_wait(third, "subscribe", "a", web.url + "/other", result="failed")
        publish(leader.pubsub, "a", b"early")
        return echo_challenge(request)

    web.on_get = fail_duplicate_then_confirm
    subscribe(second, "a", web.url)
    wait_until(lambda: len(third.admin.ListDurables(admin_pb.ListDurablesRequest()).durables) == 1)
    publish(leader.pubsub, "a", b"end")
    assert web.read_payloads_until(b"end") == [b"early"]


@pytest.mark.parametrize("renewing_gateway_index", [1, 2])
def test_late_unsubscribe_keeps_newer_subscription(gateways, web, renewing_gateway_index):
    leader, second, _ = gateways
    subscribe(second, "a", web.url)
    verifying, renewed = threading.Event(), threading.Event()

    def delay_unsubscribe(request):
        if request.query["hub.mode"] == "unsubscribe":
            verifying.set()
            renewed.wait(TIMEOUT)
        return echo_challenge(request)

    web.on_get = delay_unsubscribe
    assert post_hub_form(second, "unsubscribe", topic="a", callback=web.url).status == 202
    assert verifying.wait(TIMEOUT)
    subscribe(gateways[renewing_gateway_index], "a", web.url)
    publish(leader.pubsub, "a", b"before")
    verified_count = get_verification_count(second, "verified")
    renewed.set()
    wait_until(lambda: get_verification_count(second, "verified") > verified_count)
    assert len(second.admin.ListDurables(admin_pb.ListDurablesRequest()).durables) == 1
    publish(leader.pubsub, "a", b"end")
    assert set(web.read_payloads_until(b"end")) == {b"before"}


def test_deleting_durable_removes_callback_on_all_gateways(gateways, web):
    name = add_webhook(gateways[1], "a", web.url).callback.id
    wait_until(lambda: all(list_callbacks(gateway) for gateway in gateways))
    gateways[2].admin.DeleteDurable(admin_pb.DeleteDurableRequest(name=name))
    wait_until(lambda: not any(list_callbacks(gateway) for gateway in gateways))


def test_ping_survives_death_of_gateway_that_acknowledged_it(nats, start_server, web):
    flags = [*nats.flags, *FAST_RETRY_FLAGS]
    first = start_server(*flags)
    first.log.wait_for("now leads WebSub")
    second = start_server(*flags)
    subscription = Subscription(second.pubsub, "_WEB.*")
    web.on_get = web.block_until_released
    assert post_hub_form(first, "publish", url=web.url).status == 204
    first.kill()
    web.on_get = lambda request: Response(body=b"feed")
    assert next(subscription).data == b"feed"


def test_dead_letter_has_attempt_count_on_nats_backend(nats, start_server, web):
    gateway = start_server(*nats.flags, *FAST_RETRY_FLAGS)
    web.on_post = lambda request: 400 if request.body == b"bad" else 204
    add_webhook(gateway, "a", web.url)
    publish(gateway.pubsub, "a", b"bad", b"good", b"end")
    bodies = list(iter(lambda: web.wait_for_post().body, b"end"))
    [dead_letter] = wait_until(lambda: list_dead_letters(gateway))
    assert dead_letter.message.delivery_attempt == bodies.count(b"bad")


def test_verified_subscription_is_denied_if_store_is_unavailable(nats, start_server, web):
    gateway = start_server(*nats.flags)

    def kill_nats_then_confirm(request):
        web.on_get = lambda request: 204
        nats.nodes[0].kill()
        return echo_challenge(request)

    web.on_get = kill_nats_then_confirm
    request_and_wait(gateway, "subscribe", "a", web.url, result="failed")
    assert [web.wait_for_get().query["hub.mode"] for _ in range(2)] == ["subscribe", "denied"]


def test_new_leader_delivers_backlog(gateways, web):
    leader, second, third = gateways
    web.on_post = lambda request: 503
    name = add_webhook(second, "a", web.url).callback.id
    publish(third.pubsub, "a", b"0", b"1", b"end")
    wait_until(lambda: list_callbacks(third))
    assert wait_for_state(list_callbacks, third, "FAILING").last_error == "HTTP status 503"
    leader.kill()
    web.on_post = lambda request: 204
    assert list(dict.fromkeys(web.read_payloads_until(b"end"))) == [b"0", b"1"]
    for gateway in (second, third):
        wait_for_state(list_callbacks, gateway, "ACTIVE")
    third.admin.DeleteCallback(websub_pb.DeleteCallbackRequest(id=name), timeout=TIMEOUT)
    wait_until(lambda: not list_callbacks(second))


def test_any_gateway_serves_follow_callbacks(gateways, web):
    leader, second, third = gateways
    news = Subscription(leader.pubsub, "news")
    name = create_follow(second, web.url + "/feed", "news", hub=web.url).id
    form = web.wait_for_post().form
    assert send_verification(at(third, form), lease_seconds=3600).status == 200
    for gateway in gateways:
        wait_for_state(list_follows, gateway, "SUBSCRIBED")
        assert send_push(at(gateway, form), gateway.address.encode()).status == 204
        assert next(news).data == gateway.address.encode()

    third.admin.DeleteFollow(websub_pb.DeleteFollowRequest(id=name), timeout=TIMEOUT)
    leaving = web.wait_for_post().form
    assert leaving["hub.mode"] == "unsubscribe"
    assert send_verification(at(second, leaving)).status == 200
    assert send_push(at(second, form), b"late").status == 410


def test_same_body_is_published_once_whichever_gateway_receives_it(gateways, web):
    leader, second, third = gateways
    feed = FakeFeed(web)
    news = Subscription(third.pubsub, "news")
    create_follow(second, feed.url, "news", poll_interval=SHORT_INTERVAL)
    form = web.wait_for_post().form
    # The leader keeps polling, since the hub does not verify.
    for title in ["first", "second", "third"]:
        body = feed.set_title(title)
        assert next(news).data == body
        for gateway in (second, third, leader):
            assert send_push(at(gateway, form), body).status == 204
    for gateway in (second, third):
        assert send_push(at(gateway, form), feed.render("pushed")).status == 204
    feed.set_title("pushed")
    leader.kill()
    request_count = web.gets.qsize()
    wait_until(lambda: web.gets.qsize() >= request_count + 3)
    assert news.read_payloads_until(feed.set_title("end")) == [feed.render("pushed")]


def test_only_leader_polls_and_new_leader_continues(gateways, web):
    leader, second, third = gateways
    counter = itertools.count()
    web.on_get = lambda request: Response(body=b"%d" % next(counter))
    news = Subscription(third.pubsub, "news")
    create_follow(second, web.url, "news", poll=True, poll_interval=SHORT_INTERVAL)
    assert [message.data for message in news.read_messages(20)] == [b"%d" % i for i in range(20)]
    assert [
        one.get_metric("subgate_websub_received_total", result="published")
        for one in (second, third)
    ] == [0, 0]
    leader.kill()
    died_at = next(counter)
    while int(next(news).data) < died_at:
        pass

"""A follow publishes each update once, whatever its hub does.

tests/unit/frontends/http/follow_state_machine_test.cc tests the long intervals in simulated time.
"""

import time

import pytest
from calls import Subscription
from following import (
    LONG_INTERVAL,
    SHORT_INTERVAL,
    FakeFeed,
    consume_news_durable,
    create_news_durable,
    send_push,
    send_verification,
)
from programs import wait_until
from web import FAST_RETRY_FLAGS, Response, create_follow, list_follows, wait_for_state, websub_pb


@pytest.fixture
def server(start_server):
    # Without a duplicate window, only the follow's own history can prevent a second message.
    return start_server(*FAST_RETRY_FLAGS, "--duplicate-window=1ms")


@pytest.fixture
def feed(web):
    return FakeFeed(web)


@pytest.fixture
def news(server):
    return Subscription(server.pubsub, "news")


def wait_for_completed_poll(web):
    """Waits until a poll that starts after this call has been handled, as the next one shows."""
    request_count = web.gets.qsize()
    wait_until(lambda: web.gets.qsize() >= request_count + 3)


@pytest.mark.parametrize("is_configured", [False, True])
@pytest.mark.parametrize("hub_status", [202, 404])
def test_polls_until_a_hub_verifies(server, web, feed, news, hub_status, is_configured):
    web.on_post = lambda request: hub_status
    hub = feed.url + "/hub" if is_configured else ""
    create_follow(server, feed.url, "news", hub=hub, poll_interval=SHORT_INTERVAL)
    assert next(news).data == feed.render()
    web.wait_for_post()
    assert feed.set_title("second") == next(news).data
    assert wait_for_state(list_follows, server, "POLLING")


def test_polls_after_a_denial(server, web, feed, news):
    create_follow(server, feed.url, "news", poll_interval=SHORT_INTERVAL)
    send_verification(web.wait_for_post().form, mode="denied")
    assert news.read_payloads_until(feed.set_title("second")) == [feed.render("first")]
    assert wait_for_state(list_follows, server, "DENIED")


def test_publishes_a_change_between_discovery_and_verification(server, web, feed, news):
    create_follow(server, feed.url, "news", poll_interval=LONG_INTERVAL)
    form = web.wait_for_post().form
    second_body = feed.set_title("second")
    send_verification(form, lease_seconds=3600)
    assert news.read_payloads_until(second_body) == [feed.render("first")]


def test_renewal_publishes_a_change_that_the_hub_did_not_push(server, web, feed, news):
    form = feed.follow_and_verify(server, lease_seconds=1, poll_interval=LONG_INTERVAL)
    assert web.wait_for_post().form == form
    second_body = feed.set_title("second")
    send_verification(form, lease_seconds=2)
    assert news.read_payloads_until(second_body) == [feed.render("first")]


@pytest.mark.parametrize("lease_seconds", [1, 3600])
def test_publishes_a_change_made_while_the_gateway_was_down(server, feed, lease_seconds):
    create_news_durable(server)
    feed.follow_and_verify(server, lease_seconds, poll_interval=LONG_INTERVAL)
    expiry = list_follows(server)[0].expire_time.ToMilliseconds() / 1000
    server.kill()
    second_body = feed.set_title("second")
    if lease_seconds == 1:
        wait_until(lambda: time.time() > expiry)
    server.start()
    assert consume_news_durable(server).read_payloads_until(second_body) == [feed.render("first")]


def test_denied_renewal_does_not_end_the_subscription(server, web, feed, news):
    form = feed.follow_and_verify(server, lease_seconds=1, poll_interval=LONG_INTERVAL)
    # The second renewal follows the end of the lease.
    for _ in range(2):
        assert web.wait_for_post().form == form
        assert send_verification(form, mode="denied", reason="already subscribed").status == 200
    assert send_push(form, b"pushed").status == 204
    assert news.read_payloads_until(b"pushed") == [feed.render()]
    assert "already subscribed" in wait_for_state(list_follows, server, "SUBSCRIBED").last_error


def test_same_body_is_published_once_across_polls_pushes_and_restarts(server, web, feed):
    create_news_durable(server)
    create_follow(server, feed.url, "news", poll_interval=SHORT_INTERVAL)
    # The hub pushes without verifying, so polling continues.
    form = web.wait_for_post().form
    assert send_push(form, feed.render()).status == 204
    assert send_push(form, feed.render("second")).status == 204
    wait_for_completed_poll(web)
    server.restart(kill=True)
    assert send_push(form, feed.set_title("second")).status == 204
    wait_for_completed_poll(web)
    server.restart()
    wait_for_completed_poll(web)
    reverted_body = feed.set_title("first")
    wait_for_completed_poll(web)
    assert send_push(form, b"end").status == 204
    expected = [feed.render("first"), feed.render("second"), reverted_body]
    assert consume_news_durable(server).read_payloads_until(b"end") == expected


def test_polling_without_validators_repeats_nothing_after_a_restart(server, web):
    create_news_durable(server)
    web.on_get = lambda request: Response(body=b"same", headers={"Link": "</hub>; rel=hub"})
    create_follow(server, web.url, "news", poll=True, poll_interval=SHORT_INTERVAL)
    wait_for_state(list_follows, server, "POLLING")
    wait_for_state(list_follows, server.restart(), "POLLING")
    web.on_get = lambda request: Response(body=b"x" * 2_000_000)
    assert "exceeds the limit" in wait_for_state(list_follows, server, "FAILING").last_error
    web.on_get = lambda request: Response(body=b"new")
    assert consume_news_durable(server).read_payloads_until(b"new") == [b"same"]
    assert web.posts.empty()


def test_only_a_recreated_follow_publishes_the_current_body_again(server, web, feed, news):
    options = {"poll": True, "poll_interval": SHORT_INTERVAL}
    for _ in range(2):
        follow = create_follow(server, feed.url, "news", **options)
        wait_for_completed_poll(web)
    server.admin.DeleteFollow(websub_pb.DeleteFollowRequest(id=follow.id))
    create_follow(server, feed.url, "news", **options)
    wait_for_completed_poll(web)
    assert news.read_payloads_until(feed.set_title("end")) == [feed.render("first")] * 2

"""Which failed deliveries become dead letters, and how long other messages wait for them."""

import random

import pytest
from calls import publish, publish_messages
from programs import wait_until
from stubs import pb
from web import (
    FAST_RETRY_FLAGS,
    Response,
    add_webhook,
    list_callbacks,
    list_dead_letters,
    request_and_wait,
    wait_for_failed_deliveries,
)


def reject_bad_messages(status, body=b""):
    return lambda request: Response(status, body) if request.body == b"bad" else 204


@pytest.mark.parametrize(("concurrency", "message_count"), [(16, 1000), (1, 200)])
def test_random_500_responses_cause_no_dead_letters(start_server, web, concurrency, message_count):
    server = start_server("--websub-min-backoff=1ms", "--websub-max-backoff=5ms")
    generator = random.Random(1)
    web.on_post = lambda request: generator.choice([204, 500])
    add_webhook(server, "a", web.url, concurrency=concurrency)
    payloads = [b"%d" % i for i in range(message_count)]
    publish(server.pubsub, "a", *payloads)
    wait_until(lambda: list_callbacks(server)[0].backlog_count == 0)
    assert len(list_dead_letters(server)) == 0
    assert {web.accepted.get().body for _ in range(web.accepted.qsize())} == set(payloads)


@pytest.mark.parametrize(("concurrency", "key"), [(1, ""), (2, ""), (16, "k")])
def test_message_after_400_is_sent_after_one_retry(start_server, web, concurrency, key):
    server = start_server(*FAST_RETRY_FLAGS)
    web.on_post = reject_bad_messages(400)
    add_webhook(server, "a", web.url, concurrency=concurrency)
    messages = [pb.Message(subject="a", data=data, key=key) for data in (b"bad", b"good")]
    publish_messages(server.pubsub, *messages)
    earlier_bodies = list(iter(lambda: web.wait_for_post().body, b"good"))
    assert len(earlier_bodies) <= 2


@pytest.mark.parametrize("status", [400, 500])
def test_new_message_does_not_wait_for_backoff_of_rejected_message(start_server, web, status):
    server = start_server("--websub-min-backoff=10ms", "--websub-max-backoff=1h")
    web.on_post = reject_bad_messages(status)
    add_webhook(server, "a", web.url)
    publish(server.pubsub, "a", b"bad")
    # The tenth attempt is due 2 s or more after the ninth.
    wait_for_failed_deliveries(server, 9)
    publish(server.pubsub, "a", b"good", b"end")
    earlier_bodies = list(iter(lambda: web.wait_for_post().body, b"good"))
    assert len(earlier_bodies) == 9
    assert web.read_payloads_until(b"end") == [b"good"]


@pytest.mark.parametrize("status", [400, 500])
def test_dead_letter_has_response_body_and_attempt_count(start_server, web, status):
    server = start_server(*FAST_RETRY_FLAGS)
    web.on_post = reject_bad_messages(status, b"no field \x1b[2Jtotal\n" + b"x" * 100_000)
    add_webhook(server, "a", web.url)
    publish(server.pubsub, "a", b"bad", b"good", b"end")
    bodies = list(iter(lambda: web.wait_for_post().body, b"end"))
    [dead_letter] = wait_until(lambda: list_dead_letters(server))
    assert dead_letter.message.delivery_attempt == bodies.count(b"bad")
    assert str(status) in dead_letter.reason
    assert "no field" in dead_letter.reason
    assert "total" in dead_letter.reason
    assert dead_letter.reason.isprintable()
    assert len(dead_letter.reason) < 400


@pytest.mark.parametrize("status", [200, 404])
def test_verification_error_quotes_response_body(server, web, status):
    web.on_get = lambda request: Response(status, b"unknown token\n" + b"x" * 100_000)
    request_and_wait(server, "subscribe", "a", web.url, "failed")
    server.log.wait_for(r'cannot verify a callback .*"unknown token')

"""Standard Webhooks signatures, verified with the `standardwebhooks` package."""

import re

import pytest
from calls import expect_rpc_error, publish, publish_messages
from programs import TIMEOUT, wait_until
from standardwebhooks import Webhook, WebhookVerificationError
from stubs import admin_pb, pb
from web import FAST_RETRY_FLAGS, add_webhook, compute_signature, list_dead_letters, subscribe


def is_signed_with(secret, post):
    try:
        Webhook(secret).verify(post.body, dict(post.headers), json_parse=False)
    except WebhookVerificationError:
        return False
    return True


def deliver_message(server, web):
    publish(server.pubsub, "a", b"x")
    return web.wait_for_post()


def test_generated_secret_verifies_both_signatures(server, web):
    secret = add_webhook(server, "a", web.url).secret
    assert re.fullmatch(r"whsec_[A-Za-z0-9+/]{32}", secret)
    for body in [b'{"a": 1}', b"", bytes(range(256))]:
        publish(server.pubsub, "a", body)
        post = web.wait_for_post()
        assert is_signed_with(secret, post)
        assert post.headers["X-Hub-Signature"] == compute_signature(secret, body)
    post.body += b"."
    assert not is_signed_with(secret, post)


@pytest.mark.parametrize("secret", ["plain secret", "whsec_not base64!", "whsec_"])
def test_secret_in_another_form_is_used_as_raw_key(start_server, web, secret):
    server = start_server("--websub-signature=sha1")
    subscribe(server, "a", web.url, secret=secret)
    assert is_signed_with(secret.encode(), deliver_message(server, web))


def test_delivery_without_secret_has_no_signature_headers(server, web):
    subscribe(server, "a", web.url)
    names = [name.lower() for name in deliver_message(server, web).headers]
    assert not [name for name in names if name.startswith("webhook-") or "signature" in name]


def test_webhook_id_is_stable_across_retry_restart_and_requeue(start_server, web):
    server = start_server(*FAST_RETRY_FLAGS)
    web.on_post = lambda request: 503
    added = add_webhook(server, "a", web.url)
    publish(server.pubsub, "a", b"bad", b"good")
    posts = [web.wait_for_post(), web.wait_for_post()]
    server.restart(kill=True)
    web.on_post = lambda request: 400 if request.body == b"bad" else 204
    good = web.accepted.get(timeout=TIMEOUT)
    wait_until(lambda: list_dead_letters(server))
    web.on_post = lambda request: 204
    server.admin.RequeueDeadLetters(admin_pb.RequeueDeadLettersRequest(durable=added.callback.id))
    posts.append(web.accepted.get(timeout=TIMEOUT))
    assert {post.body for post in posts} == {b"bad"}
    [webhook_id] = {post.headers["webhook-id"] for post in posts}
    assert webhook_id != good.headers["webhook-id"]
    assert all(is_signed_with(added.secret, post) for post in posts)


def test_webhook_id_differs_for_equal_message_ids_on_two_subjects(server, web):
    add_webhook(server, "*", web.url)
    publish_messages(server.pubsub, *[pb.Message(subject=name, id="1.1") for name in "ab"])
    ids = {web.wait_for_post().headers["webhook-id"] for _ in range(2)}
    assert len(ids) == 2
    assert "." not in "".join(ids)


def test_rotation_signs_with_both_secrets_across_restart(server, web):
    first = add_webhook(server, "a", web.url).secret
    second = add_webhook(server, "a", web.url, rotate_secret=True).secret
    assert second not in ("", first)
    add_webhook(server, "a", web.url, headers=["X-Tenant: 7"])
    server.restart(kill=True)
    post = deliver_message(server, web)
    assert [is_signed_with(secret, post) for secret in (first, second)] == [True, True]
    assert post.headers["X-Hub-Signature"] == compute_signature(second, b"x")

    add_webhook(server, "a", web.url, secret="third")
    post = deliver_message(server, web)
    assert [is_signed_with(key, post) for key in (first, second, b"third")] == [False, True, True]
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "rotate_secret"):
        add_webhook(server, "a", web.url, secret="fourth", rotate_secret=True)


def test_previous_secret_expires_after_overlap(start_server, web):
    server = start_server("--websub-secret-overlap=200ms")
    subscribe(server, "a", web.url, secret="old")
    subscribe(server, "a", web.url, secret="new")
    wait_until(lambda: not is_signed_with(b"old", deliver_message(server, web)))
    assert is_signed_with(b"new", deliver_message(server, web))


def test_signature_headers_cannot_be_overridden(server, web):
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "sets itself"):
        add_webhook(server, "a", web.url, headers=["Webhook-Id: 1"])
    secret = add_webhook(server, "a", web.url).secret
    publish_messages(server.pubsub, pb.Message(subject="a", headers={"webhook-signature": "v1,x"}))
    post = web.wait_for_post()
    assert len(post.headers.get_all("webhook-signature")) == 1
    assert is_signed_with(secret, post)

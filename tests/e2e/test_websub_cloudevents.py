"""CloudEvents in HTTP binary mode, encoded and decoded with the CloudEvents SDK."""

from calls import Subscription, publish_messages
from cloudevents.core.bindings.http import HTTPMessage, from_http_event, to_binary_event
from cloudevents.core.v1.event import CloudEvent
from stubs import pb
from web import add_webhook, get_base_url, send_request

ATTRIBUTES = {
    "specversion": "1.0",
    "id": "1",
    "type": "order.created",
    "source": "https://shop.test/a%2Fb",
    "subject": 'Zürich "100%"',
    "tenant7": "north",
}


def receive_event(web):
    post = web.wait_for_post()
    return from_http_event(HTTPMessage(dict(post.headers), post.body))


def test_event_passes_from_http_to_grpc_and_webhook(server, web):
    subscription = Subscription(server.pubsub, "orders")
    add_webhook(server, "orders", web.url)
    event = CloudEvent(ATTRIBUTES | {"datacontenttype": "application/json"}, {"total": 7})
    request = to_binary_event(event)
    headers = {name.title(): value for name, value in request.headers.items()}
    url = get_base_url(server) + "/topics/orders"
    assert send_request(url, request.body, headers).status == 200

    message = next(subscription)
    assert message.content_type == "application/json"
    assert {name: message.headers[f"ce-{name}"] for name in ATTRIBUTES} == ATTRIBUTES
    received = receive_event(web)
    assert received.get_attributes() == event.get_attributes()
    assert received.get_data() == {"total": 7}


def test_grpc_message_with_ce_headers_is_delivered_as_event(server, web):
    add_webhook(server, "orders", web.url)
    attributes = ATTRIBUTES | {"comment": "x\r\nInjected: 1"}
    headers = {f"ce-{name}": value for name, value in attributes.items()} | {"ce-a: b": "c"}
    message = pb.Message(
        subject="orders", data=b"[1]", content_type="application/json", headers=headers
    )
    publish_messages(server.pubsub, message)
    received = receive_event(web)
    assert received.get_attributes().items() >= attributes.items()
    assert "a" not in received.get_attributes()
    assert received.get_data() == [1]


def test_quoted_attribute_is_unquoted_and_invalid_utf8_is_rejected(server):
    subscription = Subscription(server.pubsub, "orders")
    url = get_base_url(server) + "/topics/orders"
    assert send_request(url, b"", {"ce-subject": "%C0%A0"}).status == 400
    assert send_request(url, b"", {"ce-subject": r'"a \"b\" %25"'}).status == 200
    assert next(subscription).headers == {"ce-subject": 'a "b" %'}

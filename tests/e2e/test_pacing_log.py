"""The log names a slow live subscriber and the publisher that it paces."""

from calls import Subscription, create_small_window_stub
from durables import create_durable, get_durable
from programs import TIMEOUT
from stubs import pb


def test_log_names_subscriber_that_paces_stored_publisher(start_server):
    server = start_server("--subscriber-buffer=64KiB")
    create_durable(server, "orders", "orders.eu")
    stalled = Subscription(create_small_window_stub(server), ">")
    request = pb.PublishRequest(messages=[{"subject": "orders.eu", "data": bytes(500_000)}])
    calls = [server.pubsub.Publish.future(request, timeout=TIMEOUT) for _ in range(20)]
    server.log.wait_for(
        r'subscription to ">" of \S+ has a full buffer and is pacing '
        r'the publisher of "orders.eu" at \S*127\.0\.0\.1:\d+'
    )
    stalled.cancel()
    assert all(call.result().results[0].stored for call in calls)
    assert get_durable(server, "orders").backlog_count == len(calls)

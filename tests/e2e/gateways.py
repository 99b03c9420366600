"""Helpers for gateways that share a NATS cluster."""

from calls import call_ignoring_status, publish
from programs import wait_until
from stubs import pb


def wait_for_peers(*gateways):
    wait_until(
        lambda: all(
            gateway.get_metric("subgate_nats_gateways") == len(gateways) for gateway in gateways
        )
    )
    return gateways


def read_notice(subscription):
    """Returns the kind of the next notice other than a heartbeat. Fails if a message is next."""
    while (response := next(subscription.call)).notice.kind == pb.Notice.KIND_HEARTBEAT:
        pass
    assert not response.messages
    return pb.Notice.Kind.Name(response.notice.kind)


def publish_with_retry(gateway, subject, body):
    wait_until(
        lambda: call_ignoring_status("UNAVAILABLE", lambda: publish(gateway.pubsub, subject, body))
    )

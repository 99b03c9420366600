"""Helpers for durable subscriptions."""

import datetime

from calls import Subscription
from programs import TIMEOUT, wait_until
from stubs import admin_pb, pb


def make_duration(count):
    duration = pb.WaitFor().timeout
    duration.FromTimedelta(datetime.timedelta(seconds=count))
    return duration


def create_durable(server, name, *subjects, **settings):
    config = admin_pb.DurableConfig(name=name, subjects=subjects, **settings)
    return server.admin.CreateDurable(admin_pb.CreateDurableRequest(config=config)).durable


def get_durable(server, name):
    return server.admin.GetDurable(admin_pb.GetDurableRequest(name=name)).durable


def ack_messages(server, *messages):
    request = pb.AckRequest(ack_ids=[message.ack_id for message in messages])
    assert not server.pubsub.Ack(request, timeout=TIMEOUT).failures


def change_ack(server, message, action, **fields):
    """Returns the reasons of the failures."""
    change = pb.AckChange(ack_id=message.ack_id, action=f"ACTION_{action}", **fields)
    response = server.pubsub.Ack(pb.AckRequest(changes=[change]), timeout=TIMEOUT)
    return [failure.error.reason for failure in response.failures]


def attach_consumer(server, name, *subjects):
    return Subscription(server.pubsub, *subjects, durable=name, max_in_flight=100)


def get_payloads(messages):
    return [message.data for message in messages]


def wait_for_store_leader(gateways):
    """Waits until exactly one of `gateways` leads the NATS store, and returns it."""

    def find_leader():
        found = [
            gateway
            for gateway in gateways
            if gateway.process and gateway.get_metric("subgate_store_keeper")
        ]
        return len(found) == 1 and found[0]

    return wait_until(find_leader)

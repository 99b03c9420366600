"""Helpers for calls through the plain stubs."""

import collections
import contextlib
import queue

import grpc
import pytest
from programs import TIMEOUT
from stubs import pb, pb_grpc


def publish(stub, subject, *bodies, **request_fields):
    """Publishes one batch, and returns its results."""
    messages = [pb.Message(subject=subject, data=body) for body in bodies]
    return publish_messages(stub, *messages, **request_fields)


def publish_messages(stub, *messages, **request_fields):
    request = pb.PublishRequest(messages=messages, **request_fields)
    return stub.Publish(request, timeout=TIMEOUT).results


class Subscription:
    """A confirmed Subscribe call. It reads only on demand, so an idle one is a hung client."""

    def __init__(self, stub, *subjects, **request_fields):
        request = pb.SubscribeRequest(subjects=subjects, **request_fields)
        self.call = stub.Subscribe(request, timeout=2 * TIMEOUT)
        self.confirmation = next(self.call).notice
        assert self.confirmation.kind == pb.Notice.KIND_SUBSCRIBED
        self._unread = collections.deque()

    def __iter__(self):
        return self

    def __next__(self):
        """Returns the next message, and skips notices."""
        while not self._unread:
            self._unread.extend(next(self.call).messages)
        return self._unread.popleft()

    def read_messages(self, count):
        return [next(self) for _ in range(count)]

    def read_payloads_until(self, last):
        """Returns the payloads before `last`. Since order is kept, no other message was sent."""
        return list(iter(lambda: next(self).data, last))

    def cancel(self):
        self.call.cancel()


def create_small_window_stub(server):
    """Returns a stub with a small HTTP/2 window, so that unread messages stay in the gateway."""
    return pb_grpc.PubSubServiceStub(server.connect(options=[("grpc.http2.bdp_probe", 0)]))


def send_reply(stub, request, body=b"", **message_fields):
    """Replies to a request. Returns whether the requester was still waiting."""
    [result] = publish_messages(
        stub, pb.Message(subject=request.reply_to, data=body, **message_fields)
    )
    return result.receiver_count == 1


def start_request(stub, subject, body=b"", timeout=TIMEOUT, **message_fields):
    """Starts a Request call, and returns its future."""
    message = pb.Message(subject=subject, data=body, **message_fields)
    return stub.Request.future(pb.RequestRequest(message=message), timeout=timeout)


class Stream:
    """A call that streams both ways. Iterating gives the items of the responses' `field`."""

    def __init__(self, method, field):
        self._requests = queue.SimpleQueue()
        self.call = method(iter(self._requests.get, None), timeout=2 * TIMEOUT)
        self.call.add_callback(self.close)
        self._items = (item for response in self.call for item in getattr(response, field))

    def send(self, request):
        self._requests.put(request)

    def close(self):
        """Half-closes the call."""
        self._requests.put(None)

    def __iter__(self):
        return self._items

    def __next__(self):
        return next(self._items)


def get_error_reason(error):
    return dict(error.trailing_metadata() or ()).get("subgate-reason")


def call_ignoring_status(code, attempt):
    """Returns the result of `attempt`, or None if it fails with the status `code`."""
    try:
        return attempt()
    except grpc.RpcError as error:
        if error.code().name != code:
            raise
        return None


@contextlib.contextmanager
def expect_rpc_error(code, reason, *words):
    """Expects a failed call with the status `code`, such as "NOT_FOUND", whose text has `words`."""
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    error = caught.value
    assert (error.code().name, get_error_reason(error)) == (code, reason), error.details()
    for word in words:
        assert word in error.details()

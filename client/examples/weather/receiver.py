#!/usr/bin/env python3
"""Subscribes to one place's weather alerts over WebSub, and prints them.

It uses only HTTP. It unsubscribes when it is stopped.
"""

import argparse
import hmac
import json
import queue
import secrets
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import urlopen

PATH = "/" + secrets.token_hex()
SECRET = secrets.token_hex()
VERIFICATION_TIMEOUT_SECONDS = 30

verifications: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()


class CallbackHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path != PATH:
            return self.send_reply(404)
        self.send_reply(200, query.get("hub.challenge", "").encode())
        verifications.put(query)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        expected = "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex()
        if not hmac.compare_digest(
            expected.encode(), self.headers.get("X-Hub-Signature", "").encode()
        ):
            return self.send_reply(403)
        try:
            print("Alert:", json.dumps(json.loads(body)["weather-alert"]), flush=True)
        except ValueError, LookupError, TypeError:
            return self.send_reply(400)
        self.send_reply(204)

    def send_reply(self, status: int, body: bytes = b"") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)


def request_verification(hub: str, mode: str, topic: str, callback: str) -> dict[str, str]:
    """Sends the request to `hub`, and returns the query of its verification."""
    form = {"hub.mode": mode, "hub.topic": topic, "hub.callback": callback, "hub.secret": SECRET}
    try:
        urlopen(hub, urlencode(form).encode(), VERIFICATION_TIMEOUT_SECONDS).close()
        verification = verifications.get(timeout=VERIFICATION_TIMEOUT_SECONDS)
    except (OSError, queue.Empty) as error:
        sys.exit(f"Cannot {mode} at {hub}: {str(error) or 'the hub did not verify it'}")
    if verification["hub.mode"] == "denied":
        sys.exit(f"The hub denied it: {verification.get('hub.reason')!r}")
    print(f"Verified: {mode} {topic}", flush=True)
    return verification


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("place", nargs="?", default="Colombo")
    parser.add_argument("--hub", default="http://localhost:9000/hub")
    parser.add_argument("--port", type=int, default=9091)
    options = parser.parse_args()

    stop = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop)
    server = ThreadingHTTPServer(("127.0.0.1", options.port), CallbackHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    callback = f"http://127.0.0.1:{server.server_port}{PATH}"
    while True:
        verification = request_verification(options.hub, "subscribe", options.place, callback)
        lease = int(verification["hub.lease_seconds"])
        if signal.sigtimedwait(stop, lease / 2):
            break
    request_verification(options.hub, "unsubscribe", options.place, callback)


if __name__ == "__main__":
    main()

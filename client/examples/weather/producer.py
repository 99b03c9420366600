#!/usr/bin/env python3
"""Publishes weather alerts for each place that has a subscriber, and only while it has one.

It calls the gateway through the `subgate` tool, which must be on the PATH and reads
SUBGATE_SERVER.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import threading
from urllib.parse import quote, unquote
from urllib.request import urlopen

TEMPLATES = [
    "Heavy rain is expected in {place} this afternoon.",
    "Strong winds will reach {place} tonight.",
    "Thunderstorms are likely around {place}.",
]


def run_cli(*arguments: str, stdin: bytes = b"") -> bytes:
    command = ["subgate", *arguments]
    # In its own session the command does not receive Ctrl-C, which would make it fail.
    return subprocess.check_output(command, input=stdin, start_new_session=True)


def list_subscribed_subjects() -> set[str]:
    entries = map(json.loads, run_cli("websub", "list", "--json").splitlines())
    subjects = {e["subject"] for e in entries if e["kind"] != "follow" and e["state"] != "expired"}
    # A pattern is not a location, and the gateway's own subjects start with $.
    return {s for s in subjects if not {"*", ">"} & set(s.split(".")) and not s.startswith("$")}


def get_location(subject: str) -> str:
    return unquote(subject.removeprefix("_WEB.")) if subject.startswith("_WEB.") else subject


def fetch_report(place: str, api: str | None) -> str:
    if api is None:
        return random.choice(TEMPLATES).format(place=place)
    with urlopen(api.replace("{place}", quote(place, safe="")), timeout=10) as response:
        return str(response.read(64 << 10), "utf-8", "replace").strip()


def publish_alerts(subject: str, options: argparse.Namespace, stop: threading.Event) -> None:
    place = get_location(subject)
    target = [f"--key={subject}", "--", options.via] if options.via else ["--", subject]
    print(f"Reporting on {place!r}", flush=True)
    while not stop.is_set():
        try:
            alert = json.dumps({"weather-alert": fetch_report(place, options.api)}).encode()
            run_cli("pub", "--content-type=application/json", *target, stdin=alert)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"No alert for {place!r}: {error}", file=sys.stderr)
        stop.wait(options.interval)
    print(f"No subscribers for {place!r} any more", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interval", type=float, default=5, help="seconds between alerts")
    parser.add_argument("--api", help="a URL that returns a report; {place} in it is replaced")
    parser.add_argument("--via", help="publish on this subject, with the place's as the key")
    options = parser.parse_args()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: sys.exit())
    stop_events: dict[str, threading.Event] = {}
    # Each line of output, including the subscription's confirmation, triggers a new listing.
    listen_command = ["subgate", "sub", "--raw", "$SUBGATE.websub.*"]
    with subprocess.Popen(
        listen_command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as events:
        try:
            for _ in events.stdout or ():
                subscribed = list_subscribed_subjects()
                for subject in stop_events.keys() - subscribed:
                    stop_events.pop(subject).set()
                for subject in subscribed - stop_events.keys():
                    stop_events[subject] = threading.Event()
                    arguments = subject, options, stop_events[subject]
                    threading.Thread(target=publish_alerts, args=arguments, daemon=True).start()
        finally:
            events.terminate()


if __name__ == "__main__":
    main()

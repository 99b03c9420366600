"""Fixtures that start the real programs and clean up after them."""

import contextlib

import pytest

pytest.register_assert_rewrite("bridging", "calls", "following", "nats_cluster", "programs", "web")

from nats_cluster import Nats  # noqa: E402
from programs import Cli, Process, Server  # noqa: E402
from web import FakeHttpServer  # noqa: E402


@pytest.fixture
def start_nats(tmp_path_factory):
    """start_nats(size=1, **options) returns a running Nats. Mark the test `external`."""
    with contextlib.ExitStack() as cleanup:

        def start(*args, **options):
            nats = Nats(tmp_path_factory.mktemp("nats"), *args, **options)
            return cleanup.enter_context(contextlib.closing(nats)).start()

        yield start


@pytest.fixture
def nats(start_nats):
    return start_nats()


@pytest.fixture
def start_server(tmp_path_factory, start_nats):
    """start_server(*flags, config=None, env=None) returns a running Server with an empty store.

    A server that still runs after the test must exit cleanly. A failed test prints its log. The
    fixture depends on `start_nats` only so that the servers stop before NATS does.
    """

    def stop_server(server):
        if server.process:
            print(server.log.text[-8000:])
            server.stop()

    with contextlib.ExitStack() as cleanup:

        def start(*flags, **options):
            server = Server(tmp_path_factory.mktemp("server"), *flags, **options)
            cleanup.callback(stop_server, server)
            return server.start()

        yield start


@pytest.fixture
def server(start_server):
    """A Server with the default settings."""
    return start_server()


@pytest.fixture
def spawn():
    """spawn(command, env=None, **popen_options) returns a Process that is killed after the test."""
    with contextlib.ExitStack() as cleanup:

        def start(*args, **options):
            process = Process(*args, **options)
            cleanup.callback(process.kill)
            return process

        yield start


@pytest.fixture
def cli(server, spawn):
    """A Cli for `server`. Its processes end before the server does."""
    return Cli(server, spawn)


@pytest.fixture
def new_web():
    """new_web(**options) returns a Web server that is closed after the test."""
    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(contextlib.closing(FakeHttpServer(**options)))


@pytest.fixture
def web(new_web):
    return new_web()

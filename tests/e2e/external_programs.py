"""Runs third-party programs on loopback."""

import contextlib
import socket
import subprocess

from programs import TIMEOUT, build_environment, wait_until


def check_output(*command, stdin=None, env=None, expect_failure=False):
    """Returns the program's stdout or, with `expect_failure`, its stderr."""
    result = subprocess.run(
        list(map(str, command)),
        input=stdin,
        env=build_environment(env),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert bool(result.returncode) == expect_failure, result.stdout + result.stderr
    return result.stderr if expect_failure else result.stdout


@contextlib.contextmanager
def reserve_port():
    """Yields a port that the kernel will not assign, but a server with SO_REUSEADDR can bind."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def wait_for_port(process, port):
    def is_listening():
        assert process.popen.poll() is None, process.stderr.text[-4000:]
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)

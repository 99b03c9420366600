"""Runs the project's real programs."""

import os
import re
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
from stubs import ROOT, admin_grpc, pb_grpc

BIN_DIR = Path(os.environ.get("E2E_BIN_DIR", ROOT / "build/bin"))
# The longest that any one wait may take. Only a failing test waits this long.
TIMEOUT = 60


def build_environment(extra=None):
    """Returns this process's environment without SUBGATE_* and proxy variables, plus `extra`."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SUBGATE_") and not name.lower().endswith("_proxy")
    }
    return inherited | (extra or {})


def wait_until(condition, timeout=TIMEOUT):
    """Polls `condition`, such as a metric check, and returns its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return result


def run_program(program, *args, stdin=b"", env=None):
    """Runs one of the project's programs to completion. The output is text if it is UTF-8."""
    result = subprocess.run(
        [BIN_DIR / program, *map(str, args)],
        input=stdin,
        env=build_environment(env),
        capture_output=True,
        timeout=TIMEOUT,
    )
    result.stdout, result.stderr = _decode(result.stdout), _decode(result.stderr)
    return result


def _decode(data):
    # Reversible: text.encode(errors="surrogateescape") gives the bytes back.
    return data.decode(errors="surrogateescape")


class Output:
    """Collects what a process writes to a pipe."""

    def __init__(self, pipe):
        self._data = bytearray()
        self._ended = False
        self._changed = threading.Condition()
        threading.Thread(target=self._read, args=[pipe], daemon=True).start()

    def _read(self, pipe):
        with pipe:
            while not self._ended:
                chunk = pipe.read1()
                with self._changed:
                    self._data += chunk
                    self._ended = not chunk
                    self._changed.notify_all()

    @property
    def text(self):
        with self._changed:
            return _decode(self._data)

    def wait_for(self, pattern):
        """Returns the first match of a regular expression, in which ^ and $ match at each line."""
        search = re.compile(pattern, re.MULTILINE).search
        with self._changed:
            self._changed.wait_for(lambda: self._ended or search(self.text), TIMEOUT)
        match = search(self.text)
        assert match, f"no {pattern!r} in:\n{self.text[-4000:]}"
        return match

    def wait_for_end(self):
        with self._changed:
            assert self._changed.wait_for(lambda: self._ended, TIMEOUT), "the pipe is still open"


class Process:
    """A program in the background, with its `stdout` and `stderr` as Output."""

    def __init__(self, command, env=None, **popen_options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.popen = subprocess.Popen(
            list(map(str, command)), env=build_environment(env), **(pipes | popen_options)
        )
        self.stdout, self.stderr = Output(self.popen.stdout), Output(self.popen.stderr)

    def wait(self):
        """Returns the exit code, once all the output has been read."""
        code = self.popen.wait(TIMEOUT)
        self.stdout.wait_for_end()
        self.stderr.wait_for_end()
        return code

    def stop(self, signal_number=signal.SIGTERM):
        self.popen.send_signal(signal_number)
        return self.wait()

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Server:
    """subgate-server on free loopback ports, which it keeps across restarts.

    `address` is its first gRPC address, `pubsub` and `admin` are plain stubs, `log` is an Output,
    and `listeners` maps "grpc", "admin" and so on to lists of addresses.
    """

    # The flag of each is --NAME-listen.
    LISTENERS = ("grpc", "http", "admin")

    def __init__(self, directory, *flags, config=None, env=None):
        """`config` is the text of a settings file. It and `flags` may be changed before start()."""
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self.flags, self.config, self.env = list(flags), config, env
        self.listeners = {name: ["127.0.0.1:0"] for name in self.LISTENERS}
        self.process = None
        self._channels = []

    def start(self, **popen_options):
        command = [BIN_DIR / "subgate-server", f"--data-dir={self.data_dir}", *self.flags]
        for name, addresses in self.listeners.items():
            if not any(str(flag).startswith(f"--{name}-listen") for flag in self.flags):
                command += [f"--{name}-listen={address}" for address in addresses]
        if self.config is not None:
            (self.directory / "settings.yaml").write_text(self.config)
            command.append(f"--config={self.directory / 'settings.yaml'}")
        self.process = Process(command, self.env, **popen_options)
        self.log = self.process.stderr
        self.log.wait_for(r'[ "]ready("})?$')
        self.listeners = {}
        for name, address in re.findall(r'listening for (\w+) on ([^"\n]+)', self.log.text):
            self.listeners.setdefault(name, []).append(address)
        self.address = self.listeners["grpc"][0]
        self.channel = self.connect()
        self.pubsub = pb_grpc.PubSubServiceStub(self.channel)
        self.admin = admin_grpc.AdminServiceStub(self.channel)
        return self

    def connect(self, address=None, options=(), credentials=None):
        """A channel with a connection of its own, which is closed when the server is stopped."""
        default_options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        address, options = address or self.address, [*default_options, *options]
        self._channels.append(
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        return self._channels[-1]

    def disconnect(self):
        while self._channels:
            self._channels.pop().close()

    def stop(self):
        """Closes the client's channels, sends SIGTERM, and expects a clean exit."""
        self.disconnect()
        self.process.popen.terminate()
        self.wait_for_exit()

    def wait_for_exit(self):
        """Expects a clean exit, which under the sanitizers also means no fault and no leak."""
        try:
            assert self.process.wait() == 0, self.log.text[-8000:]
        finally:
            self.kill()

    def kill(self):
        """SIGKILL."""
        self.process.kill()
        self.process = None
        self.disconnect()

    def restart(self, kill=False):
        """Stubs from before the restart are closed: use the new `pubsub` and `admin`."""
        if kill:
            self.kill()
        else:
            self.stop()
        return self.start()

    def get(self, path, method="GET"):
        """Returns the status and the text of a response of the admin port."""
        url = f"http://{self.listeners['admin'][0]}{path}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(urllib.request.Request(url, method=method), timeout=TIMEOUT)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def get_metric(self, name, /, **labels):
        """The sum of the series that have these labels. There must be one."""
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        expected_labels = [f'{label}="{text}"' for label, text in labels.items()]
        values = [
            float(value)
            for labels_text, value in series
            if all(label in labels_text for label in expected_labels)
        ]
        assert values, f"no series {name} with {labels}"
        return sum(values)


class Cli:
    """The `subgate` program, pointed at a server."""

    def __init__(self, server, spawn):
        self._env = {"SUBGATE_SERVER": server.address}
        self._spawn = spawn

    def __call__(self, *args, stdin=b"", check=True, env=None):
        """Runs the CLI to completion, and returns a CompletedProcess."""
        result = run_program("subgate", *args, stdin=stdin, env=self._env | (env or {}))
        assert not check or result.returncode == 0, result.stderr
        return result

    def start(self, *args, **popen_options):
        """Runs it in the background, and returns a Process."""
        return self._spawn([BIN_DIR / "subgate", *args], self._env, **popen_options)

"""Real NATS servers on loopback, with JetStream: one, or a cluster."""

import contextlib
import json
import signal
import socket
import threading
import time
import urllib.request

from external_programs import reserve_port, wait_for_port
from programs import TIMEOUT, Process, wait_until


class Node:
    """One nats-server. It keeps its ports and its store across restarts."""

    def __init__(self, directory, name, allocate_port):
        self.directory, self.name = directory / name, name
        self.port = allocate_port()
        self.monitor_port = allocate_port()
        self.route_port = allocate_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.config = ""
        self.process = None

    def start(self):
        self.directory.mkdir(exist_ok=True)
        (self.directory / "nats.conf").write_text(f"""
            server_name: {self.name}
            listen: 127.0.0.1:{self.port}
            http: 127.0.0.1:{self.monitor_port}
            {self.config}
        """)
        config = self.directory / "nats.conf"
        self.process = Process(["nats-server", "--config", config, "-js", "-sd", self.directory])
        self.log = self.process.stderr
        wait_for_port(self.process, self.port)

    def send_signal(self, signal_number):
        """SIGSTOP pauses it, SIGCONT resumes it, and SIGUSR2 starts lame duck mode."""
        self.process.popen.send_signal(signal_number)

    def stop(self):
        self.process.stop(signal.SIGINT)

    def kill(self):
        if self.process:
            self.process.kill()

    def fetch_monitoring_page(self, path):
        """Returns the JSON of a monitoring endpoint, such as "connz", or None on an error."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.monitor_port}/{path}", None, TIMEOUT) as page:
                return json.load(page)
        except OSError:
            return None


class TcpProxy:
    """Proxies to a loopback port. While `forwarding` is clear, connections stall but stay open."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.forwarding = threading.Event()
        self.forwarding.set()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay_connection, args=[client], daemon=True).start()

    def _relay_connection(self, client):
        self.forwarding.wait()
        with client, contextlib.suppress(OSError), socket.socket() as upstream:
            upstream.connect(("127.0.0.1", self._target_port))
            reverse_thread = threading.Thread(
                target=self._copy_bytes, args=[upstream, client], daemon=True
            )
            reverse_thread.start()
            self._copy_bytes(client, upstream)
            reverse_thread.join()

    def _copy_bytes(self, source, destination):
        with contextlib.suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (chunk := source.recv(1 << 18)) and self.forwarding.wait():
                destination.sendall(chunk)
        self.forwarding.wait()
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.forwarding.set()


class Nats:
    """`nodes` are the servers, and `flags` connect a gateway to all of them.

    `config` is added to each node's settings. With `partitionable`, each route has a TcpProxy.
    """

    def __init__(self, directory, size=1, config="", partitionable=False):
        self._cleanup = contextlib.ExitStack()
        self.nodes = [Node(directory, f"n{i}", self._reserve_port) for i in range(size)]
        self.url = self.nodes[0].url
        self.flags = [f"--nats-url={node.url}" for node in self.nodes]
        self._route_proxies = {}
        for node in self.nodes:
            self._cleanup.callback(node.kill)
            node.config = config + (
                self._make_cluster_config(node, partitionable) if size > 1 else ""
            )

    def _reserve_port(self):
        return self._cleanup.enter_context(reserve_port())

    def _make_cluster_config(self, node, partitionable):
        ports = {other: other.route_port for other in self.nodes if other is not node}
        if partitionable:
            for other, port in ports.items():
                proxy = self._cleanup.enter_context(contextlib.closing(TcpProxy(port)))
                self._route_proxies[node, other], ports[other] = proxy, proxy.port
        # A partitionable node advertises an unused port, so that no route bypasses the proxies.
        return f"""
            cluster {{
                name: test
                listen: 127.0.0.1:{node.route_port}
                advertise: 127.0.0.1:{self._reserve_port() if partitionable else node.route_port}
                routes: {json.dumps([f"nats://127.0.0.1:{port}" for port in ports.values()])}
                ping_interval: 1s
            }}
        """

    def start(self):
        for node in self.nodes:
            node.start()
        self.wait_until_healthy()
        return self

    def wait_until_healthy(self):
        for node in self.nodes:
            wait_until(lambda node=node: node.fetch_monitoring_page("healthz"))

    def restart_unhealthy_nodes(self, timeout):
        """Acts as a liveness probe, because a node can stay unhealthy after a partition heals."""
        for node in self.nodes:
            deadline = time.monotonic() + timeout
            wait_until(
                lambda node=node, end=deadline: (
                    node.fetch_monitoring_page("healthz") or time.monotonic() > end
                )
            )
            if time.monotonic() > deadline:
                print(f"restarting {node.name}, which is unhealthy:\n{node.log.text[-3000:]}")
                node.kill()
                node.start()
                wait_until(lambda node=node: node.fetch_monitoring_page("healthz"))

    def partition_node(self, node):
        """Blocks the routes between `node` and the other nodes. Clients can still reach it."""
        for endpoints, proxy in self._route_proxies.items():
            if node in endpoints:
                proxy.forwarding.clear()

    def heal_partitions(self):
        for proxy in self._route_proxies.values():
            proxy.forwarding.set()

    def close(self):
        self._cleanup.close()

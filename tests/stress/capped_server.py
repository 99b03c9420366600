"""A server that has 512 MiB of memory."""

import contextlib
import os
import re
from pathlib import Path

from programs import Server

MIB = 1 << 20
CAP = 512 * MIB


@contextlib.contextmanager
def memory_cgroup():
    """Gives a new, capped cgroup inside this process's own, or None where that is not allowed."""
    memberships = Path("/proc/self/cgroup").read_text()
    version_1 = re.search(r":memory:(.*)", memberships)
    path = "memory" + version_1[1] if version_1 else re.search(r"0::/(.*)", memberships)[1]
    directory = Path("/sys/fs/cgroup", path, f"subgate-stress-{os.getpid()}")
    with contextlib.ExitStack() as cleanup:
        try:
            directory.mkdir()
            cleanup.callback(directory.rmdir)
            (directory / ("memory.limit_in_bytes" if version_1 else "memory.max")).write_text(
                str(CAP)
            )
        except OSError:
            directory = None
        yield directory


class CappedServer(Server):
    """In `cgroup`, with its defaults. Without one, it gets --max-memory=CAP."""

    def __init__(self, directory, cgroup=None, *flags):
        super().__init__(directory, *([] if cgroup else [f"--max-memory={CAP}"]), *flags)
        self.cgroup = cgroup

    def join_cgroup(self):
        if self.cgroup:
            (self.cgroup / "cgroup.procs").write_text("0")

    def start(self):
        return super().start(preexec_fn=self.join_cgroup)

    def _read_memory_bytes(self, name):
        assert self.process.popen.poll() is None, f"the server died:\n{self.log.text[-2000:]}"
        status = Path(f"/proc/{self.process.popen.pid}/status").read_text()
        return int(re.search(rf"{name}:\s*(\d+) kB", status)[1]) << 10

    def get_resident_bytes(self):
        return self._read_memory_bytes("VmRSS")

    def get_peak_resident_bytes(self):
        return self._read_memory_bytes("VmHWM")

    def count_descriptors(self):
        return len(os.listdir(f"/proc/{self.process.popen.pid}/fd"))

    def get_unsent_socket_bytes(self):
        """The bytes in the send queues of its gRPC connections."""
        port = f":{int(self.address.split(':')[1]):04X}"
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        return sum(int(row[4].split(":")[0], 16) for row in sockets if row[1].endswith(port))

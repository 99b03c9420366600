"""After SIGKILL and damage to its log, the server delivers every message or names the file."""

import pytest
from calls import Subscription, publish
from programs import run_program
from stubs import admin_pb

PAYLOADS = [f"message {index}".encode() for index in range(20)]
BLOCK_SIZE = 32 * 1024
HEADER_SIZE = 7  # A 4-byte checksum, a 2-byte length and a 1-byte type.


@pytest.fixture
def log_path(server):
    """The write-ahead log of `server`, which was killed after it confirmed each of PAYLOADS."""
    config = admin_pb.DurableConfig(name="d", subjects=["a"])
    server.admin.CreateDurable(admin_pb.CreateDurableRequest(config=config))
    for payload in PAYLOADS:
        publish(server.pubsub, "a", payload)
    server.kill()
    return max((server.data_dir / "db").glob("*.log"))


def find_record(log, payload):
    """Returns the start and end offsets of the record of `log` that holds `payload`."""
    assert len(log) < BLOCK_SIZE // 2, "no record may span two blocks"
    start = end = 0
    while end <= log.index(payload):
        start = end
        end += HEADER_SIZE + int.from_bytes(log[start + 4 : start + 6], "little")
    return start, end


def flip_length_bit(log, start):
    log[start + 5] ^= 0x40


def zero_sector(log, start):
    size = min(512, len(log) - start)
    log[start : start + size] = bytes(size)


@pytest.mark.parametrize("corrupt", [flip_length_bit, zero_sector])
@pytest.mark.parametrize("message_index", [5, 19])
def test_damaged_confirmed_record_is_reported(server, log_path, corrupt, message_index):
    log = bytearray(log_path.read_bytes())
    start, _ = find_record(log, PAYLOADS[message_index])
    corrupt(log, start)
    log_path.write_bytes(log)

    listeners = [f"--{name}-listen=127.0.0.1:0" for name in server.LISTENERS]
    result = run_program("subgate-server", f"--data-dir={server.data_dir}", *listeners)
    assert result.returncode != 0
    assert f"truncate db/{log_path.name} to {start} bytes and delete db/SYNCED" in result.stderr
    assert log_path.read_bytes() == log

    log_path.write_bytes(log[:start])
    (log_path.parent / "SYNCED").unlink()
    server.start()
    publish(server.pubsub, "a", b"end")
    subscription = Subscription(server.pubsub, durable="d", max_in_flight=100)
    assert subscription.read_payloads_until(b"end") == PAYLOADS[:message_index]


def test_torn_unconfirmed_record_does_not_prevent_startup(server, log_path):
    log = log_path.read_bytes()
    start, end = find_record(log, PAYLOADS[-1])
    middle = (start + end) // 2
    torn_record = log[start:middle] + bytes(end - middle)
    log_path.write_bytes(log + torn_record)

    server.start()
    assert f"discarded the last {len(torn_record)} bytes of {log_path}" in server.log.text
    publish(server.pubsub, "a", b"end")
    subscription = Subscription(server.pubsub, durable="d", max_in_flight=100)
    assert subscription.read_payloads_until(b"end") == PAYLOADS

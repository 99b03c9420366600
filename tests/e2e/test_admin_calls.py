"""AdminService and server reflection share the event loop and hold no thread per open call."""

import json
import queue
import signal

import pytest
from calls import expect_rpc_error
from external_programs import check_output
from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, unknown_fields
from programs import TIMEOUT
from stubs import admin_pb

VERSIONS = ["v1", "v1alpha"]
SERVICES = {
    "subgate.v1.PubSubService",
    "subgate.v1.AdminService",
    "grpc.health.v1.Health",
    *(f"grpc.reflection.{version}.ServerReflection" for version in VERSIONS),
}
# Field numbers of ServerReflectionRequest.
FILE_BY_NAME, FILE_BY_SYMBOL, EXTENSION_NUMBERS, LIST_SERVICES = 3, 4, 6, 7
# Field numbers of ServerReflectionResponse.
ORIGINAL_REQUEST, FILES_RESPONSE, NUMBERS_RESPONSE, SERVICES_RESPONSE, ERROR = 2, 4, 5, 6, 7


def encode_string_field(number, text):
    assert len(text) < 128
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def get_field_values(encoded, number):
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(encoded))
    return [field.data for field in fields if field.field_number == number]


class ReflectionStream:
    """A ServerReflectionInfo call whose messages are encoded without the server's schema."""

    def __init__(self, server, version):
        path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        self.requests = queue.SimpleQueue()
        method = server.channel.stream_stream(path)
        self.call = method(iter(self.requests.get, None), timeout=TIMEOUT)
        self.call.add_callback(lambda: self.requests.put(None))

    def send_query(self, request_field, argument, response_field):
        """Returns the encoded value of `response_field`, which the response must have."""
        request = encode_string_field(request_field, argument)
        self.requests.put(request)
        response = next(self.call)
        assert get_field_values(response, ORIGINAL_REQUEST) == [request]
        [value] = get_field_values(response, response_field)
        return value

    def list_services(self):
        services = get_field_values(self.send_query(LIST_SERVICES, "*", SERVICES_RESPONSE), 1)
        return {get_field_values(service, 1)[0].decode() for service in services}

    def get_files(self, request_field, argument):
        files = get_field_values(self.send_query(request_field, argument, FILES_RESPONSE), 1)
        return [descriptor_pb2.FileDescriptorProto.FromString(file) for file in files]


def build_descriptor_pool(files):
    """Fails unless `files` has every transitive import of its first element."""
    pool, files_by_name = descriptor_pool.DescriptorPool(), {file.name: file for file in files}

    def add_file(file):
        for name in file.dependency:
            add_file(files_by_name[name])
        pool.Add(file)

    add_file(files[0])
    return pool


@pytest.mark.parametrize("version", VERSIONS)
def test_reflection_describes_every_service(server, version):
    stream = ReflectionStream(server, version)
    assert stream.list_services() == SERVICES
    for name in SERVICES:
        pool = build_descriptor_pool(stream.get_files(FILE_BY_SYMBOL, name))
        assert pool.FindServiceByName(name).methods
    for request_field, argument in [
        (FILE_BY_NAME, "subgate/v1/admin.proto"),
        (FILE_BY_SYMBOL, "subgate.v1.AdminService.GetDurable"),
        (FILE_BY_SYMBOL, "subgate.v1.Durable"),
    ]:
        assert stream.get_files(request_field, argument)[0].name == "subgate/v1/admin.proto"
    numbers = stream.send_query(EXTENSION_NUMBERS, "subgate.v1.Message", NUMBERS_RESPONSE)
    assert numbers == encode_string_field(1, "subgate.v1.Message")
    stream.requests.put(None)
    assert list(stream.call) == []


def test_reflection_reports_unknown_names_and_keeps_the_stream_open(server):
    stream = ReflectionStream(server, "v1")
    for request_field in (FILE_BY_NAME, FILE_BY_SYMBOL, EXTENSION_NUMBERS):
        error = stream.send_query(request_field, "no.such.Name", ERROR)
        assert get_field_values(error, 1) == [5]  # NOT_FOUND
        assert b"no.such.Name" in get_field_values(error, 2)[0]
    assert stream.list_services() == SERVICES


@pytest.mark.parametrize(
    ("encoded_request", "code", "reason"),
    [
        (b"\x0a\x05abc", "INVALID_ARGUMENT", "MALFORMED_REQUEST"),
        (b"\x0a\x01a" * 10_000, "RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE"),
    ],
    ids=["malformed", "oversized"],
)
def test_invalid_reflection_request_ends_its_stream(server, encoded_request, code, reason):
    stream = ReflectionStream(server, "v1")
    stream.requests.put(encoded_request)
    with expect_rpc_error(code, reason):
        next(stream.call)


def test_idle_reflection_streams_block_neither_admin_calls_nor_shutdown(start_server):
    server = start_server("--drain-time=1h")
    streams = [ReflectionStream(server, "v1alpha") for _ in range(100)]
    for stream in streams:
        assert stream.list_services()
    assert server.admin.GetStatus(admin_pb.GetStatusRequest(), timeout=TIMEOUT).version

    server.process.popen.terminate()
    with expect_rpc_error("UNAVAILABLE", "DRAINING"):
        next(streams[0].call)
    server.wait_for_exit()


def test_concurrent_admin_calls_are_queued(server):
    names = [f"durable-{index}" for index in range(500)]
    # The suspended server receives all calls in one burst. Each of them waits for the disk.
    server.process.popen.send_signal(signal.SIGSTOP)
    calls = [
        server.admin.CreateDurable.future(
            admin_pb.CreateDurableRequest(config={"name": name, "subjects": ["a"]}), timeout=TIMEOUT
        )
        for name in names
    ]
    server.process.popen.send_signal(signal.SIGCONT)
    assert [call.result().durable.config.name for call in calls] == names
    calls = [
        server.admin.GetDurable.future(admin_pb.GetDurableRequest(name=name), timeout=TIMEOUT)
        for name in names
    ]
    assert [call.result().durable.config.name for call in calls] == names


def test_shutdown_with_queued_and_cancelled_admin_calls_is_clean(start_server):
    server = start_server("--drain-time=1h")
    calls = [
        server.admin.CreateDurable.future(
            admin_pb.CreateDurableRequest(config={"name": f"d{index}", "subjects": ["a"]}),
            timeout=TIMEOUT,
        )
        for index in range(200)
    ]
    calls[0].result()
    for call in calls[1::2]:
        call.cancel()
    server.process.popen.terminate()
    # A call that arrives after the last phase has begun is rejected, or its connection is closed.
    assert {call.code().name for call in calls[::2]} <= {"OK", "UNAVAILABLE", "CANCELLED"}
    server.wait_for_exit()


def test_malformed_admin_request_is_rejected(server):
    with expect_rpc_error("INVALID_ARGUMENT", "MALFORMED_REQUEST"):
        server.channel.unary_unary("/subgate.v1.AdminService/GetDurable")(b"\x0a\x05abc")


@pytest.mark.external
def test_grpcurl_describes_and_calls_admin_service(server):
    def run_grpcurl(*args, data="{}"):
        return check_output("grpcurl", "-plaintext", "-d", data, server.address, *args)

    assert set(run_grpcurl("list").split()) == SERVICES
    assert "rpc GetDurable" in run_grpcurl("describe")
    config = '{"config": {"name": "d", "subjects": ["a"], "ack_wait": "7s"}}'
    created = json.loads(run_grpcurl("subgate.v1.AdminService/CreateDurable", data=config))
    assert created["durable"]["config"]["ack_wait"] == "7s"
    # grpcurl encodes and decodes this call with the schema that the server gave it.
    for version in VERSIONS:
        method = f"grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        response = json.loads(run_grpcurl(method, data='{"listServices": "*"}'))
        services = response["list_services_response"]["service"]
        assert {item["name"] for item in services} == SERVICES

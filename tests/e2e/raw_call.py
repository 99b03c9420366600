"""A gRPC call on a raw socket, for client behaviour that no gRPC library produces."""

import socket
import struct

import h2.connection
import h2.events
from programs import TIMEOUT

WINDOW_BYTES = 1 << 30


def encode_message_prefix(size):
    """Returns gRPC's length prefix for an uncompressed message of `size` bytes."""
    return struct.pack(">?I", False, size)


class RawCall:
    """Does I/O only inside its methods, which raise ConnectionError on a closed connection."""

    def __init__(self, address, method):
        host, port_or_path = address.split(":")
        self._socket = socket.socket(socket.AF_UNIX if host == "unix" else socket.AF_INET)
        self._socket.settimeout(TIMEOUT)
        self._socket.connect(port_or_path if host == "unix" else (host, int(port_or_path)))
        self._http = h2.connection.H2Connection()
        self._http.initiate_connection()
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":authority": host,
            ":path": f"/subgate.v1.PubSubService/{method}",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        self._http.send_headers(1, list(headers.items()))
        self._http.increment_flow_control_window(WINDOW_BYTES)
        self._http.increment_flow_control_window(WINDOW_BYTES, stream_id=1)

    def _flush(self):
        self._socket.sendall(self._http.data_to_send())

    def _read(self):
        self._flush()
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionResetError
        return self._http.receive_data(data)

    def send(self, data):
        while data:
            capacity = min(
                self._http.local_flow_control_window(1), self._http.max_outbound_frame_size
            )
            if capacity > 0:
                self._http.send_data(1, data[:capacity])
                data = data[capacity:]
            else:
                self._read()
        self._flush()

    def send_only_request(self, request):
        """Sends the call's only request, and reads until its first response begins."""
        self.send(encode_message_prefix(request.ByteSize()) + request.SerializeToString())
        self._http.end_stream(1)
        while not any(isinstance(event, h2.events.DataReceived) for event in self._read()):
            pass

    def close(self):
        self._socket.close()

"""The least that a broker can do: receive frames into a file, and `sendfile` them back."""

import os
import socket
import sys

from benchmarks.prebuilt import PARTITION_FETCH_BYTES, receive_into

REPLY_BYTES = 4 * PARTITION_FETCH_BYTES


def serve(sock, handle):
    """A frame is stored and answered with an empty one. An empty one asks for stored bytes."""
    written = sent = 0
    while sock.recv(1, socket.MSG_PEEK):
        if frame := receive_into(sock, buffer):
            written += os.pwrite(handle, frame, written)
            sock.send(bytes(4))
            continue
        end = min(sent + REPLY_BYTES, written)
        sock.send((end - sent).to_bytes(4), socket.MSG_MORE)
        while sent < end:
            sent += os.sendfile(sock.fileno(), handle, sent, end - sent)


if __name__ == "__main__":
    buffer = memoryview(bytearray(2 << 20))
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as connection, open(sys.argv[1], "w+b") as file:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            serve(connection, file.fileno())
            os.unlink(sys.argv[1])

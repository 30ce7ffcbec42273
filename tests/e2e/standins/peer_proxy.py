"""A TCP proxy on the path between two nodes: peer_proxy.py PORT FAULT LOG

nftables redirects connections to it. It forwards each to its original destination, and appends what
that sends to the file LOG. FAULT is `credential` to alter the first byte from the client, as a
wrong key would, or `payload` to alter one byte of the data that comes back.
"""
import contextlib
import socket
import sys
import threading
from typing import Optional

SO_ORIGINAL_DST = 80
PAYLOAD_OFFSET = 700_000


def forward(source: socket.socket, destination: socket.socket, altered_offset: int,
            log_path: Optional[str]) -> None:
    with contextlib.suppress(OSError):
        while chunk := bytearray(source.recv(1 << 16)):
            if log_path:
                with open(log_path, "ab") as log:
                    log.write(chunk)
            if 0 <= altered_offset < len(chunk):
                chunk[altered_offset] ^= 1
            altered_offset -= len(chunk)
            destination.sendall(chunk)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


def main() -> None:
    port, fault, log_path = sys.argv[1:]
    listener = socket.create_server(("127.0.0.1", int(port)))
    print("ready", flush=True)
    while True:
        client, _ = listener.accept()
        original = client.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16)
        server = socket.create_connection((socket.inet_ntoa(original[4:8]),
                                           int.from_bytes(original[2:4], "big")))
        for arguments in ((client, server, 0 if fault == "credential" else -1, None),
                          (server, client, PAYLOAD_OFFSET if fault == "payload" else -1, log_path)):
            threading.Thread(target=forward, args=arguments).start()


if __name__ == "__main__":
    main()

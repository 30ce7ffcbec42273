"""A ProxyCommand that delays each direction: slow_link.py SECONDS HOST"""
import os
import queue
import socket
import sys
import threading
import time


def forward_delayed(source: int, destination: int, delay: float) -> None:
    pending: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def take() -> None:
        while chunk := os.read(source, 1 << 18):
            pending.put((time.monotonic() + delay, chunk))
        pending.put((0, b""))

    threading.Thread(target=take).start()
    while (due := pending.get())[1]:
        time.sleep(max(0, due[0] - time.monotonic()))
        remainder = memoryview(due[1])
        while remainder:
            remainder = remainder[os.write(destination, remainder):]
    os._exit(0)  # the other direction is still reading


def main() -> None:
    delay = float(sys.argv[1])
    server = socket.create_connection((sys.argv[2], 22))
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=forward_delayed, args=(0, server.fileno(), delay)).start()
    forward_delayed(server.fileno(), 1, delay)


if __name__ == "__main__":
    main()

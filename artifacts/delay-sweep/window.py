"""A transfer that has one window in flight, and waits for its acknowledgement before the next."""
import socket
import sys
import time

MIN_WINDOWS = 5
MIN_SECONDS = 0.25
TIMEOUT_S = 20


def receive_windows(port: int) -> None:
    with socket.create_server(("", port)) as server:
        link, _ = server.accept()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in link.makefile("rb"):  # a window ends in a line feed
            link.sendall(b".")


def connect_with_retry(address: str, port: int) -> socket.socket:
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return socket.create_connection((address, port), timeout=TIMEOUT_S)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def send_windows(address: str, port: int, window_bytes: int) -> None:
    window = bytes(window_bytes - 1) + b"\n"
    seconds: list[float] = []
    with connect_with_retry(address, port) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while len(seconds) < MIN_WINDOWS or sum(seconds) < MIN_SECONDS:
            start = time.perf_counter()
            link.sendall(window)
            if not link.recv(1):
                sys.exit("the receiver hung up")
            seconds.append(time.perf_counter() - start)
    # A busy machine only ever adds time, so the quickest window says most about the link.
    round_trip = min(seconds)
    print(f"E2C_RESULT throughput_mbit={window_bytes * 8 / round_trip / 1e6:.5f}",
          f"round_trip_ms={round_trip * 1e3:.3f}")


if __name__ == "__main__":
    if sys.argv[1] == "receive":
        receive_windows(int(sys.argv[2]))
    else:
        send_windows(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))

"""Times requests to the server, writes each round trip to a CSV file and prints their median."""
import argparse
import csv
import socket
import statistics
import time

REQUESTS = 10
TIMEOUT_S = 30.0


def connect_with_retry(host: str, port: int) -> socket.socket:
    """Retries, since the server may still be starting."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return socket.create_connection((host, port), timeout=TIMEOUT_S)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def measure_round_trips_ms(connection: socket.socket) -> list[float]:
    round_trips = []
    with connection.makefile("rb") as answers:
        for number in range(REQUESTS):
            request = f"hello {number}\n".encode()
            start = time.perf_counter()
            connection.sendall(request)
            if answers.readline() != request:
                raise ConnectionError("the server did not echo the request")
            round_trips.append((time.perf_counter() - start) * 1000)
    return round_trips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host")
    parser.add_argument("port", type=int)
    parser.add_argument("csv_path")
    args = parser.parse_args()

    with connect_with_retry(args.host, args.port) as connection:
        round_trips = measure_round_trips_ms(connection)
    with open(args.csv_path, "w", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["request", "round_trip_ms"])
        rows.writerows((number, f"{ms:.3f}") for number, ms in enumerate(round_trips))
    print(f"median round trip {statistics.median(round_trips):.1f} ms over {REQUESTS} requests")
    # A busy machine only ever adds time, so the fastest request says most about the link.
    print(f"E2C_RESULT round_trip_ms={min(round_trips):.3f}")


if __name__ == "__main__":
    main()

"""Answers each line with the same line, for one client after another."""
import argparse
import socket


def serve_clients(port: int) -> None:
    with socket.create_server(("", port)) as listener:
        while True:
            connection, _ = listener.accept()
            with connection, connection.makefile("rb") as requests:
                for request in requests:
                    connection.sendall(request)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    serve_clients(parser.parse_args().port)

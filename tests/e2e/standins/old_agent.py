"""Stands in for the daemon of another release: it answers a HELLO with protocol version 1, and
cleans up on SIGTERM. Usage: old_agent.py DIRECTORY MARKER; MARKER is created by the cleanup."""
import os
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path

PREAMBLE = b"\x7fe2c-wire\x01\x02\n"
directory, marker = map(Path, sys.argv[1:])


def encode_string(data):
    return b"s" + struct.pack(">I", len(data)) + data


def answer_hello(connection):
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 2)
    source, sink = descriptors or [connection.fileno()] * 2
    field = os.read(source, 4096).partition(encode_string(b"session"))[2]
    session = field[:5 + int.from_bytes(field[1:5], "big")]
    payload = (b"m" + struct.pack(">I", 2) + encode_string(b"version") + struct.pack(">cq", b"i", 1)
               + encode_string(b"session") + session)
    os.write(sink, PREAMBLE + struct.pack(">IBxxxI", len(payload), 1, 0) + payload)
    os.read(source, 1)
    for descriptor in descriptors:
        os.close(descriptor)


def clean_up(*_):
    shutil.rmtree(directory)
    marker.touch()
    os._exit(0)


directory.mkdir(0o700)
listener = socket.socket(socket.AF_UNIX)
listener.bind(str(directory / "socket"))
listener.listen()
signal.signal(signal.SIGTERM, clean_up)
if os.fork() == 0:
    while True:
        with listener.accept()[0] as connection:
            answer_hello(connection)

"""An agent that misbehaves on request. It speaks the protocol of docs/protocol.md on a Unix socket.

    with MockAgent(lab, exec=lambda call: call.send(b"garbage")):
        lab.run("workflow", lab.scenario, "launch", status=3)

While it is open, it takes the place of the first node's agent in a kept deployment. An operation
with no handler gets the reply of an idle node.
"""
import json
import socket
import struct
import threading
from contextlib import suppress
from typing import Any, BinaryIO, Callable

PREAMBLE = b"\177e2c-wire\1\2\n"
HELLO, ACK, PING, PONG, REQUEST, DATA, ITEM, END, CANCEL, REPLY, FAILURE = range(1, 12)
HEADER = struct.Struct(">IBBHI")
HANDSHAKE = {"hostname": "mock", "arch": "x86_64", "uid": 0, "home": "/", "directory": "/",
             "interfaces": []}
IDLE_REPLIES: dict[str, Any] = {
    "stop": {"stopped_count": 0},
    "workers": {"workers": []},
    "jobs": {"jobs": [], "needs_completion_review": False},
    "describe_node": {"machine_stamp": "mock", "kernel": {}, "hardware": {}},
    "describe_machine": {"hardware": {}, "distribution": {}},
    "completion_review": {"jobs": [], "needs_completion_review": False},
}


def encode(value: Any) -> bytes:
    if value is None or isinstance(value, bool):
        return {None: b"n", True: b"t", False: b"f"}[value]
    if isinstance(value, int):
        return b"i" + struct.pack(">q", value)
    if isinstance(value, float):
        return b"d" + struct.pack(">d", value)
    if isinstance(value, (str, bytes)):
        text = value.encode() if isinstance(value, str) else value
        return b"s" + struct.pack(">I", len(text)) + text
    if isinstance(value, dict):
        pairs = b"".join(encode(key) + encode(member) for key, member in value.items())
        return b"m" + struct.pack(">I", len(value)) + pairs
    return b"l" + struct.pack(">I", len(value)) + b"".join(map(encode, value))


def read_exactly(source: BinaryIO, size: int) -> bytes:
    if len(taken := source.read(size)) < size:
        raise EOFError
    return taken


def decode(source: BinaryIO) -> Any:
    tag = read_exactly(source, 1)
    if tag in b"ntf":
        return {b"n": None, b"t": True, b"f": False}[tag]
    if tag in b"id":
        return struct.unpack(">q" if tag == b"i" else ">d", read_exactly(source, 8))[0]
    (count,) = struct.unpack(">I", read_exactly(source, 4))
    if tag == b"s":
        return read_exactly(source, count).decode(errors="surrogateescape")
    if tag == b"l":
        return [decode(source) for _ in range(count)]
    return {decode(source): decode(source) for _ in range(count)}


class Cancelled(Exception):
    """The controller has cancelled the request."""


class Call:
    """One request and its connection."""

    def __init__(self, connection: socket.socket, source: BinaryIO) -> None:
        self.send, self.source, self.id = connection.sendall, source, 0
        self.queued_requests: list[tuple[int, Any]] = []

    def frame(self, kind: int, payload: bytes = b"") -> None:
        self.send(HEADER.pack(len(payload), kind, 1, 0, self.id) + payload)

    def item(self, value: Any) -> None:
        self.frame(ITEM, encode(value))

    def reply(self, value: Any) -> None:
        self.frame(REPLY, encode(value))

    def receive(self, expected: int) -> Any:
        if expected == REQUEST and self.queued_requests:
            self.id, request = self.queued_requests.pop(0)
            return request
        while True:
            length, kind, _, _, number = HEADER.unpack(read_exactly(self.source, HEADER.size))
            if kind == expected:
                self.id = number
                return decode(self.source)
            if kind == REQUEST:
                self.queued_requests.append((number, decode(self.source)))
                continue
            read_exactly(self.source, length)
            if kind == PING:
                self.frame(PONG)
            elif kind == CANCEL and expected == ITEM:
                raise Cancelled


class MockAgent:
    def __init__(self, lab: Any, **handlers: Callable[[Call], None]) -> None:
        self.handlers = handlers
        self.listener = socket.socket(socket.AF_UNIX)
        self.path = lab.directory / "mock"
        self.listener.bind(str(self.path))
        self.listener.listen()
        self.state = lab.scenario / ".e2c/state.json"
        self.true_state = self.state.read_text()
        state = json.loads(self.true_state)
        state["leases"][0]["nodes"][0]["reach"]["path"] = self.listener.getsockname()
        self.state.write_text(json.dumps(state))
        self.thread = threading.Thread(target=self._accept)
        self.thread.start()

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self.listener.accept()
            except OSError:
                return
            with connection, connection.makefile("rb") as source:
                try:
                    self._serve(Call(connection, source))
                except (EOFError, ConnectionError):
                    continue

    def _serve(self, call: Call) -> None:
        assert read_exactly(call.source, len(PREAMBLE)) == PREAMBLE
        hello = call.receive(HELLO)
        call.send(PREAMBLE)
        call.frame(HELLO, encode({"session": hello["session"], "version": hello["version"],
                                  "received": 0, "is_reconnection": False, "node": HANDSHAKE,
                                  "is_session_unknown": hello["is_reconnection"]}))
        while True:
            operation = call.receive(REQUEST)["operation"]
            with suppress(Cancelled):
                if operation in self.handlers:
                    self.handlers[operation](call)
                else:
                    call.reply(IDLE_REPLIES.get(operation, {}))

    def __enter__(self) -> "MockAgent":
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()
        self.path.unlink()
        self.state.write_text(self.true_state)

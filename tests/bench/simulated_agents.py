"""Any number of agents on one Unix socket, in one process. They speak the protocol, and reply as
nodes that use the user-space emulator would, but shape and run nothing."""
import asyncio
import functools
import io
import struct
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from standins import agent as wire  # type: ignore[import]  # noqa: E402

OFFLOADS = {"tso": True, "gso": True, "gro": False, "tx_checksum": True}
HANDSHAKE = {**wire.HANDSHAKE, "interfaces": [
    {"device": "eth0", "address": "10.42.0.1", "prefix": 16, "family": 4},
    {"device": "eth0", "address": "fd42:e2c::1", "prefix": 64, "family": 6}]}
UNSHAPED: dict[str, Any] = {
    "link_count": 0, "spares_ssh": False, "has_events": False, "applied_event_count": 0,
    "offloads": {}, "faults": [], "links": []}
EMULATED: dict[str, Any] = {
    **UNSHAPED, "backend": "fallback", "fallback_reason": "the kernel has no netem",
    "device": "eth0", "offloads": OFFLOADS,
    "health": {"pid": 4, "packets": 0, "lost": 0, "late": 0, "worst_lateness_us": 0},
    "load": {"lost": 0, "peer": 0, "packets": 0, "mean_lateness_ms": 0.0, "max_lateness_ms": 0.0,
             "tolerance_ms": 0.0, "overdue_ms": 0.0, "too_late": False},
}


def encode_frame(kind: int, payload: bytes = b"", number: int = 0) -> bytes:
    return bytes(wire.HEADER.pack(len(payload), kind, 1, 0, number)) + payload


@functools.lru_cache(maxsize=64)
def decode_payload(payload: bytes) -> Any:
    """Most requests are the same for many nodes."""
    return wire.decode(io.BytesIO(payload))


@functools.cache
def encode_reading(digest: Optional[str]) -> bytes:
    return bytes(wire.encode({**EMULATED, "digest": digest} if digest else UNSHAPED))


@dataclass
class Network:
    """What all the agents have received."""
    digest: Optional[str] = None
    received_bytes: int = 0
    link_counts: dict[int, int] = field(default_factory=dict)  # by node


class Agent(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, network: Network) -> None:
        self.network = network
        self.unparsed = bytearray()
        self.has_preamble = False
        self.session_bytes = 0
        self.action_times_s: list[float] = []
        self.start_time = 0.0

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.network.received_bytes += len(data)
        self.unparsed += data
        if not self.has_preamble and self.unparsed.startswith(wire.PREAMBLE):
            del self.unparsed[:len(wire.PREAMBLE)]
            self.has_preamble = True
        while self.has_preamble and len(self.unparsed) >= wire.HEADER.size:
            length, kind, _, _, number = wire.HEADER.unpack_from(self.unparsed)
            size = wire.HEADER.size + length
            if len(self.unparsed) < size:
                return
            payload = bytes(self.unparsed[wire.HEADER.size:size])
            del self.unparsed[:size]
            if kind != wire.HELLO:
                self.session_bytes += size
            self.handle_frame(kind, number, payload)

    def handle_frame(self, kind: int, number: int, payload: bytes) -> None:
        if kind == wire.PING:
            self.transport.write(encode_frame(wire.PONG))
        elif kind == wire.HELLO:
            hello = decode_payload(payload)
            self.transport.write(wire.PREAMBLE + encode_frame(wire.HELLO, wire.encode(
                {**hello, "is_session_unknown": hello["is_reconnection"], "node": HANDSHAKE})))
        elif kind == wire.REQUEST:
            request = decode_payload(payload)
            reply = self.create_reply(request["operation"], request["args"])
            if reply is not None:
                encoded = reply if isinstance(reply, bytes) else wire.encode(reply)
                self.transport.write(encode_frame(wire.ACK, struct.pack(">Q", self.session_bytes)) +
                                     encode_frame(wire.REPLY, encoded, number))

    def create_reply(self, operation: str, args: Any) -> Any:
        """Returns a value or its encoding, or None for a request that stays open."""
        now = time.monotonic()
        if operation == "network_apply":
            network = args["network"]
            self.network.digest = network["digest"]
            self.network.link_counts[network["self"]] = sum(
                peers["last"] - peers["first"] + 1 for peers in network["peers"])
        if operation in ("network_apply", "network_read"):
            return encode_reading(self.network.digest)
        if operation == "timeline_load":
            self.action_times_s = [action["at_us"] / 1e6 for action in args["actions"]]
        if operation in ("timeline_load", "network_restore"):
            return {"had_events": False}
        if operation == "timeline_start":
            self.start_time = args["start_time"]
        if operation in ("timeline_read", "timeline_stop"):
            return {"start_wall_time": time.time() - now + self.start_time,
                    "applied_s": [at_s for at_s in self.action_times_s[args["first_index"]:]
                                  if self.start_time + at_s <= now]}
        if operation == "read_clocks":
            return {"monotonic": now, "boot": now, "wall": time.time()}
        if operation == "exec":
            return {"rc": 0, "start": time.time(), "end": time.time()}
        return None if operation == "network_watch" else wire.IDLE_REPLIES.get(operation, {})


async def serve(path: Path, network: Network) -> asyncio.AbstractServer:
    return await asyncio.get_running_loop().create_unix_server(lambda: Agent(network), str(path),
                                                               backlog=65535)

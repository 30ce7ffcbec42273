"""Runs on nodes, for the network tests.

    send HOST COUNT PER_SECOND SIZE   sends numbered UDP packets
    numbers FILE                      notes the numbers that arrive
    gaps FILE                         notes each gap in incoming TCP data, in segments
    carry DEVICE DEVICE SECONDS       passes frames between two devices, late

A receiver returns once it listens, and writes FILE when FILE.stop appears.
"""
import collections
import json
import os
import select
import socket
import struct
import sys
import time

PORT = 7000
SEGMENT = 1448
SO_RCVBUFFORCE = 33


def send(host, count, per_second, size):
    address = (socket.gethostbyname(host), PORT)
    out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    start = time.monotonic()
    for number in range(int(count)):
        time.sleep(max(0, start + number / int(per_second) - time.monotonic()))
        out.sendto(struct.pack("!I", number).ljust(int(size), b"."), address)


def receive(source, path, digest):
    try:
        source.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    except PermissionError:
        source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 20)
    source.settimeout(0.05)
    if os.fork():
        return
    os.setsid()
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    packets = []
    while True:
        try:
            packets.append(source.recv(128))
        except TimeoutError:
            if os.path.exists(f"{path}.stop"):
                break
    with open(f"{path}.new", "w") as out:
        json.dump(digest(packets), out)
    os.rename(f"{path}.new", path)


def numbers(path):
    source = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    source.bind(("", PORT))
    receive(source, path, lambda packets: [struct.unpack_from("!I", each)[0] for each in packets])


def compute_gaps(packets):
    ends, matches = {}, []
    for packet in packets:
        length, protocol, ports, start, offset = struct.unpack_from("!2xH5xB10xII4xB", packet)
        if protocol != socket.IPPROTO_TCP:
            continue
        ahead = (start - ends.get(ports, start)) % 2**32
        if ahead < 2**31:
            ends[ports] = start + length - 20 - 4 * (offset >> 4)
            matches += [round(ahead / SEGMENT)] * (ahead >= SEGMENT)
    return matches


def gaps(path):
    source = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
    source.bind(("eth0", 0x0800))
    receive(source, path, compute_gaps)


def forward_delayed(one, other, seconds):
    ends = [socket.socket(socket.AF_PACKET, socket.SOCK_RAW) for _ in range(2)]
    for end, device in zip(ends, (one, other)):
        end.bind((device, 0x0003))
    print("ready", flush=True)
    pending = collections.deque()
    while True:
        wait = max(0, pending[0][0] - time.monotonic()) if pending else None
        for end in select.select(ends, [], [], wait)[0]:
            pending.append((time.monotonic() + float(seconds), ends[end is ends[0]],
                            end.recv(65536)))
        while pending and pending[0][0] <= time.monotonic():
            _, end, frame = pending.popleft()
            end.send(frame)


if __name__ == "__main__":
    {"send": send, "numbers": numbers, "gaps": gaps,
     "carry": forward_delayed}[sys.argv[1]](*sys.argv[2:])

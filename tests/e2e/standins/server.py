"""A base for strict stand-ins of testbeds' HTTPS APIs, with faults on demand.

The server's threads run in the test's process, and its socket listens on the loopback of a network
namespace. So a test reads and changes the stand-in's state directly. Needs root.

    class Portal(StandIn):
        @route("GET", r"/things/(\\w+)")
        def show(self, request, name):
            return 200, {"name": name}        # text, data sent as JSON, or None; then any headers

    with Portal(directory, ssh.controller) as portal:
        portal.inject("GET", "/things/.*", status=503, times=2)
        ...                                   # the client uses portal.url and trusts portal.ca_file
"""
import ctypes
import json
import re
import ssl
import subprocess
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Callable, Optional
from urllib.parse import parse_qsl, urlsplit

CLONE_NEWNET = 0x40000000


class HttpError(Exception):
    """Raised by a handler to send an error response that the protocol defines."""

    def __init__(self, status: int, body: Any = "") -> None:
        super().__init__(status, body)
        self.reply = (status, body)


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Any
    body: bytes

    @property
    def json(self) -> Any:
        assert self.headers["Content-Type"] == "application/json", "the body is not marked as JSON"
        return json.loads(self.body)


@dataclass
class Fault:
    """The fault to inject into the next `times` matching requests, after `skip` have passed."""
    method: str
    path: str
    status: Optional[int] = None  # answer with this, `body` and `headers`
    body: Any = "injected fault"
    headers: dict[str, str] = field(default_factory=dict)
    drop: bool = False  # hang up without an answer
    hold: bool = False  # first wait for `released`; alone, it only delays the true answer
    acts: bool = False  # the request takes effect before all that
    times: float = 1
    skip: int = 0
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


def route(method: str, path: str) -> Callable[[Any], Any]:
    """Marks a handler. It gets the request and the groups of the regular expression `path`."""
    def mark(handler: Any) -> Any:
        handler.route = (method, path)
        return handler
    return mark


def make_certificate(directory: Path, name: str) -> tuple[Path, Path]:
    """A self-signed certificate for loopback, and its key."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2", "-subj", f"/CN={name}",
                    "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost",
                    "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


def run_in_network_namespace(owner: Any, action: Callable[[], Any]) -> Any:
    """Runs `action` on a thread in the network namespace of the sshlab Namespace `owner`."""
    def enter_and_act() -> Any:
        with open(f"/proc/{owner.process.pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "setns")
        return action()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(enter_and_act).result()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def serve(self) -> None:
        self.close_connection = True
        length = int(self.headers.get("Content-Length", 0))
        url = urlsplit(self.path)
        request = Request(self.command, url.path, dict(parse_qsl(url.query, True)), self.headers,
                          self.rfile.read(length))
        reply = self.server.stand_in.answer(request) if len(request.body) == length else None
        if reply:
            self.send(*reply)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def send(self, status: int, body: Any, headers: Optional[dict[str, str]] = None) -> None:
        is_text = body is None or isinstance(body, str)
        content = ((body or "") if is_text else json.dumps(body)).encode()
        self.send_response(status)
        for name, text in {"Content-Type": "text/plain" if is_text else "application/json",
                           "Content-Length": str(len(content)), **(headers or {})}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_: Any) -> None:
        """Ignores disconnects by clients that are killed or that reject the certificate."""


class StandIn:
    """Handlers run one at a time, under `lock`. A failed assertion in one means that the client
    violated the protocol; like an unknown route, it fails the test when the stand-in closes."""

    def __init__(self, directory: Path, owner: Any, tls: bool = True) -> None:
        self.lock = threading.RLock()
        self.requests: list[Request] = []
        self.faults: list[Fault] = []
        self.violations: list[str] = []
        self.ca_file, key = make_certificate(Path(directory), type(self).__name__)
        self.server = run_in_network_namespace(owner, lambda: Server(("127.0.0.1", 0), Handler))
        self.server.stand_in = self
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.ca_file, key)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True,
                                                     do_handshake_on_connect=False)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server.server_address[1]}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def admit(self, request: Request) -> None:
        """Called for every request before its handler, to check credentials."""

    def inject(self, method: str, path: str, **effects: Any) -> Fault:
        """`path` is a regular expression for the end of the path; see Fault for the effects."""
        with self.lock:
            self.faults.append(Fault(method, path, **effects))
            return self.faults[-1]

    def find_requests(self, method: str, path: str) -> list[Request]:
        """Returns the requests so far whose path ends with the regular expression `path`."""
        return [request for request in list(self.requests)
                if request.method == method and re.search(f"(?:{path})$", request.path)]

    def answer(self, request: Request) -> Any:
        with self.lock:
            self.requests.append(request)
            fault = self._take_fault(request)
        if not fault:
            return self._dispatch(request)
        reply = self._dispatch(request) if fault.acts else None
        fault.reached.set()
        if fault.hold:
            fault.released.wait()
        if fault.drop:
            return None
        if fault.status:
            return fault.status, fault.body, fault.headers
        return reply or self._dispatch(request)

    def _take_fault(self, request: Request) -> Optional[Fault]:
        for fault in self.faults:
            if (fault.times > 0 and fault.method == request.method
                    and re.search(f"(?:{fault.path})$", request.path)):
                if fault.skip == 0:
                    fault.times -= 1
                    return fault
                fault.skip -= 1
        return None

    def _dispatch(self, request: Request) -> Any:
        with self.lock:
            try:
                self.admit(request)
                for name in dir(type(self)):
                    method, path = getattr(getattr(type(self), name), "route", ("", ""))
                    if method == request.method and (match := re.fullmatch(path, request.path)):
                        return getattr(self, name)(request, *match.groups())
                raise AssertionError("there is no such route")
            except HttpError as rejection:
                return rejection.reply
            except Exception:
                self.violations.append(f"{request.method} {request.path}\n{traceback.format_exc()}")
                return 400, self.violations[-1]

    def close(self) -> None:
        for fault in self.faults:
            fault.drop = True
            fault.released.set()
        self.server.shutdown()
        self.server.server_close()
        assert not self.violations, "\n".join(self.violations)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""Headless Chromium, in its own network namespace, driven by its DevTools protocol over a pipe."""
import base64
import json
import os
import select
import shutil
import signal
import subprocess
import time

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--disable-extensions",
         "--disable-dev-shm-usage", "--hide-scrollbars", "--remote-debugging-pipe"]
TIMEOUT = 120


def get_isolation_prefix():
    """Returns the command prefix that gives Chromium no network, or None if this user cannot create
    one."""
    command = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-current-user"])
    works = subprocess.run([*command, "true"], capture_output=True).returncode == 0
    return command if works else None


class Browser:
    def __init__(self, directory):
        flags = FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else [])
        # Chromium reads commands from descriptor 3, and answers on 4.
        self.process = subprocess.Popen(
            [*get_isolation_prefix(), "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh",
             shutil.which("chromium"), *flags, f"--user-data-dir={directory}/profile",
             "about:blank"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0,
            env={"PATH": os.environ["PATH"], "HOME": str(directory)}, start_new_session=True)
        self.unread = b""
        self.events = []
        self.last_id = 0
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def receive(self):
        deadline = time.monotonic() + TIMEOUT
        while b"\0" not in self.unread:
            left = max(deadline - time.monotonic(), 0)
            assert select.select([self.process.stdout], [], [], left)[0], "Chromium is silent"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.last_id += 1
        message = {"id": self.last_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.last_id:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def get_events(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, scripts=True, theme="light", width=1120, height=900):
        self.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": theme}])
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.events = []
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        while not (self.get_events("Page.loadEventFired") and any(
                each["frame"]["loaderId"] == loader
                for each in self.get_events("Page.frameNavigated"))):
            self.receive()
        return self

    def evaluate(self, expression):
        """Also works with the page's scripts disabled."""
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def map_elements(self, selector, expression="e.textContent"):
        matches = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{matches}.map(e => {expression})")

    def get_text(self, selector):
        return "\n".join(self.map_elements(selector))

    def get_rows(self, selector):
        return self.map_elements(f"{selector} tbody tr", "[...e.cells].map(cell => cell.innerText)")

    def get_box(self, selector):
        return self.map_elements(selector, "e.getBoundingClientRect().toJSON()")[0]

    def hover(self, selector, across=0.5, down=0.5):
        """Moves the pointer to a relative position in the element. Returns the tooltip's text, or
        None."""
        self.map_elements(selector, "e.scrollIntoView({block: 'center'})")
        self.call("Runtime.evaluate", awaitPromise=True,
                  expression="new Promise(done => requestAnimationFrame(done))")
        box = self.get_box(selector)
        self.call("Input.dispatchMouseEvent", type="mouseMoved",
                  x=box["x"] + across * box["width"], y=box["y"] + down * box["height"])
        return self.map_elements("#tip", "e.hidden ? null : e.innerText")[0]

    def get_requests(self):
        urls = [each["request"]["url"] for each in self.get_events("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def get_errors(self):
        """Returns script errors and Content-Security-Policy violations."""
        return self.get_events("Runtime.exceptionThrown") + self.get_events("Log.entryAdded")

    def screenshot(self, path, root=0, height=None):
        width, whole = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": root, "width": width, "height": height or whole - root, "scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

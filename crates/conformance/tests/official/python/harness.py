"""What the scenarios share. Importing it fails unless the SDK points at a fake."""

import http.server
import json
import os
import pathlib
import re
import tempfile
import threading
import time
import unittest
import urllib.parse
import urllib.request
import uuid
import warnings

if urllib.parse.urlsplit(os.environ.get("MODAL_SERVER_URL", "")).hostname != "127.0.0.1":
    raise SystemExit("start this with `modal-fake-server run --`; it must not reach Modal itself")

import modal

IS_V2 = os.environ["MODAL_SANDBOX_V2"] == "1"
IS_1_4 = modal.__version__.startswith("1.4.")
IS_1_7 = modal.__version__.startswith("1.7.")
BASE = "debian:bookworm-slim"

since_1_5 = unittest.skipIf(IS_1_4, "Python 1.4 lacks it")
since_1_7 = unittest.skipUnless(IS_1_7, "Python before 1.7 lacks it")


def admin(method, path, body=None):
    request = urllib.request.Request(
        os.environ["MODAL_FAKE_ADMIN_URL"] + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"content-type": "application/json"},
        method=method,
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.loads(reply.read() or "null")


def requests(pattern):
    """The requests of this scenario whose method matches."""
    calls = admin("GET", "/journal")
    return [call["request"] for call in calls if re.fullmatch(pattern, call["method"])]


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def base():
    return modal.Image.from_registry(BASE)


def run(container, script, **options):
    """Returns the status, stdout and stderr of a shell script."""
    process = container.exec("sh", "-c", script, **options)
    stdout, stderr = process.stdout.read(), process.stderr.read()
    return process.wait(), stdout, stderr


def output(container, script, **options):
    status, stdout, stderr = run(container, script, **options)
    assert status == 0, f"`{script}` ended with {status}: {stderr}"
    return stdout


def eventually(check):
    """Returns the first true result."""
    deadline = time.monotonic() + 60
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


class Greeter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"from the host")

    def log_message(self, *_):
        pass


class Scenario(unittest.TestCase):
    """Has an App of its own, and ends the sandboxes that it made."""

    def setUp(self):
        warnings.simplefilter("ignore", modal.exception.DeprecationError)
        warnings.simplefilter("ignore", ResourceWarning)
        admin("DELETE", "/journal")
        self.addCleanup(admin, "DELETE", "/faults")
        self.app_name = unique("app")
        self.app = modal.App.lookup(self.app_name, create_if_missing=True)

    def create(self, *command, **options):
        sandbox = modal.Sandbox.create(*command, **{"app": self.app, "image": base(), **options})
        self.addCleanup(sandbox.detach)
        self.addCleanup(sandbox.terminate)
        is_v1 = re.fullmatch("sb-[0-9A-Za-z]{22}", sandbox.object_id) is not None
        self.assertEqual(is_v1, not IS_V2 or "gpu" in options, sandbox.object_id)
        return sandbox

    def directory(self, files=()):
        """A temporary directory on the host, with `files` in it."""
        root = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, content in dict(files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    def environment(self):
        name = unique("env")
        modal.Environment.objects.create(name)
        return name

    def host_server(self):
        """The URL of a web server on the host's loopback interface."""
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Greeter)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        admin("POST", "/host-ports", {"port": server.server_port})
        return f"http://127.0.0.1:{server.server_port}/"

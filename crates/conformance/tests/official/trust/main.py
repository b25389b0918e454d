"""Runs `fetch.py` against tunnels, on the host and in a sandbox. Its argument holds the clients."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

if not os.environ.get("MODAL_SERVER_URL", "").startswith("http://127.0.0.1:"):
    raise SystemExit("start this with `modal-fake-server run --`; it must not reach Modal itself")

import modal

clients, fetch = sys.argv[1], pathlib.Path(__file__).with_name("fetch.py")
app = modal.App.lookup("trust", create_if_missing=True)
image = modal.Image.from_registry("debian:bookworm-slim")

# With this many, the last tunnel has an address of its own, and not `localhost`.
ports = list(range(8000, 8009))
serve = "echo hello > /srv/index.html; python3 -m http.server -d /srv"
server = modal.Sandbox.create(
    *("sh", "-c", f"{serve} {ports[0]} & {serve} {ports[-1]}"),
    app=app,
    image=image,
    encrypted_ports=ports,
    readiness_probe=modal.Probe.with_exec(
        "curl",
        "-fsS",
        *(f"http://localhost:{port}" for port in (ports[0], ports[-1])),
        "--fail-early",
    ),
)
server.wait_until_ready(timeout=120)
urls = [server.tunnels()[port].url for port in (ports[0], ports[-1])]
assert ["localhost" in url for url in urls] == [True, False], urls

image = image.add_local_dir(clients, "/clients").add_local_file(fetch, "/fetch.py")
node = os.path.realpath(shutil.which("node"))
if not node.startswith("/usr/"):
    image = image.add_local_file(node, "/usr/local/bin/node")
sandbox = modal.Sandbox.create(app=app, image=image, env={"PYTHONPATH": "/clients"})

expected = dict.fromkeys(["urllib", "requests", "httpx", "aiohttp", "curl", "node"], "hello\n")
for url in urls:
    inside = sandbox.exec("python3", "/fetch.py", url)
    env = {**os.environ, "PYTHONPATH": clients}
    on_the_host = subprocess.check_output([sys.executable, fetch, url], env=env)
    assert json.loads(on_the_host) == expected, on_the_host
    assert inside.wait() == 0, inside.stderr.read()
    assert json.loads(inside.stdout.read()) == expected
server.terminate()
sandbox.terminate()
print("trusted by all")

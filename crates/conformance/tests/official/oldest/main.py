"""The main path, in the calls that every supported release has."""

import os

if not os.environ.get("MODAL_SERVER_URL", "").startswith("http://127.0.0.1:"):
    raise SystemExit("start this with `modal-fake-server run --`; it must not reach Modal itself")

# As under `serve`, where nothing trusts the router's certificate.
del os.environ["SSL_CERT_FILE"]

import modal

app = modal.App.lookup("oldest", create_if_missing=True)
volumes = {"/data": modal.Volume.from_name("data", create_if_missing=True)}
image = modal.Image.debian_slim().run_commands("echo built > /built")
sandbox = modal.Sandbox.create(app=app, image=image, volumes=volumes)

process = sandbox.exec("sh", "-c", "cat /built -; echo warned >&2; exit 3")
process.stdin.write("typed")
process.stdin.write_eof()
process.stdin.drain()
result = process.stdout.read(), process.stderr.read(), process.wait()
assert result == ("built\ntyped", "warned\n", 3), result

with sandbox.open("/note", "w") as file:
    file.write("noted")
assert sandbox.exec("cp", "/note", "/data").wait() == 0
sandbox.reload_volumes()
assert b"".join(volumes["/data"].read_file("note")) == b"noted"

restored = modal.Sandbox.create(app=app, image=sandbox.snapshot_filesystem())
assert restored.exec("cat", "/note").stdout.read() == "noted"
restored.terminate()
sandbox.terminate()

try:
    modal.Sandbox.from_id(sandbox.object_id).exec("true")
except Exception as error:
    assert "shut down" in str(error) or "finished" in str(error), error
else:
    raise AssertionError("an ended sandbox ran a command")
print("all passed")

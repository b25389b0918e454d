"""Hosts this project on Modal: the MCP server at /mcp, and a prebake every 30 minutes.

Put a Linux x86-64 build of `modalbox` beside this file, and then:

    modal secret create my-devboxes-server MODALBOX_MCP_TOKEN=... \\
        MODALBOX_TOKEN_ID=... MODALBOX_TOKEN_SECRET=...
    modal deploy deploy.py

The last two are a Modal token. For private repositories, add GITHUB_APP_ID and
GITHUB_APP_PRIVATE_KEY. A `local` source must be added to the image below.
"""

import os
import subprocess
from pathlib import Path

import modal

HERE = Path(__file__).parent
PORT = 8000

image = (
    modal.Image.debian_slim()
    .apt_install("git", "ca-certificates")
    .add_local_file(HERE / "modalbox", "/usr/local/bin/modalbox")
    .add_local_file(HERE / "devboxes.toml", "/project/devboxes.toml")
)
secret = modal.Secret.from_name(
    "my-devboxes-server",
    required_keys=["MODALBOX_MCP_TOKEN", "MODALBOX_TOKEN_ID", "MODALBOX_TOKEN_SECRET"],
)
app = modal.App("my-devboxes-server", image=image, secrets=[secret])


def modalbox(*arguments: str) -> subprocess.Popen[bytes]:
    # A container's own MODAL_* variables lead to a private endpoint that takes no token.
    env = {name: value for name, value in os.environ.items() if not name.startswith("MODAL_")}
    env["MODAL_TOKEN_ID"] = env.pop("MODALBOX_TOKEN_ID")
    env["MODAL_TOKEN_SECRET"] = env.pop("MODALBOX_TOKEN_SECRET")
    env["MODAL_ENVIRONMENT"] = os.environ.get("MODAL_ENVIRONMENT", "")
    return subprocess.Popen(["modalbox", *arguments], cwd="/project", env=env)


# One container, so that an older client's cancellation reaches the server that runs its call.
@app.function(max_containers=1, scaledown_window=20 * 60, timeout=60 * 60)
@modal.concurrent(max_inputs=500)
@modal.web_server(PORT, startup_timeout=30)
def mcp() -> None:
    modalbox("mcp", "--http", f"0.0.0.0:{PORT}", "--behind-tls-proxy")


@app.function(schedule=modal.Cron("*/30 * * * *"), timeout=60 * 60)
def prebake() -> None:
    if modalbox("prebake").wait() != 0:
        raise RuntimeError("a box did not build; the log above says why")

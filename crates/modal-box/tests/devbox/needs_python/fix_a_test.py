"""Fixes a failing test through the tools. Arguments: the handshake, then a URL or a command."""

import asyncio
import contextlib
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

TESTS = "python3 -m unittest"


def transport(target):
    if not target[0].startswith("http://"):
        return StdioServerParameters(command=target[0], args=target[1:], env=dict(os.environ))
    headers = {"Authorization": f"Bearer {os.environ['MODALBOX_MCP_TOKEN']}"}
    http = httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False)
    return streamable_http_client(target[0], http_client=http)


async def work(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    (repo,) = tools["create_sandbox"].input_schema["properties"]["repo"]["enum"]
    created = await client.call_tool("create_sandbox", {"repo": repo})
    assert not created.is_error, created
    sandbox_id = created.content[0].text
    assert created.structured_content["workdir"] == "/workspace/app"

    async def call(tool, **arguments):
        result = await client.call_tool(tool, {"sandbox_id": sandbox_id, **arguments})
        assert not result.is_error, result
        return result.content[0].text

    assert (await call("bash", command=TESTS)).endswith("[exit code: 1]")
    assert await call("glob", pattern="test_*.py") == "/workspace/app/test_calculator.py"
    path, line, _ = (await call("grep", pattern=r"def\s+add\(", include="*.py")).split(":", 2)
    assert await call("read", file_path=path, offset=int(line) + 1) == "     2\t    return a - b"
    await call("edit", file_path=path, old_string="a - b", new_string="a + b")
    await call("write", file_path="/workspace/app/notes/fix.md", content="Fixed the sign.\n")
    assert (await call("bash", command=TESTS)).endswith("OK\n")
    status = await call("bash", command="git status --short")
    assert status == " M calculator.py\n?? __pycache__/\n?? notes/\n"

    # Python trusts its bytecode while the source keeps its size and its second.
    await call("write", file_path="quick.py", content="print(3 - 2)\n")
    for old, new, printed in [("-", "+", "5\n"), ("+", "*", "6\n"), ("*", "-", "1\n")]:
        await call("bash", command="python3 -c 'import quick'")
        await call("edit", file_path="quick.py", old_string=old, new_string=new)
        assert await call("bash", command="python3 -c 'import quick'") == printed

    slow = asyncio.create_task(call("bash", command="echo $$ > /tmp/pid; exec sleep 600"))
    await call("bash", command="until [ -s /tmp/pid ]; do sleep 0.05; done")
    slow.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await slow
    dies = "while grep -qs '^State:.[^Z]' /proc/$(cat /tmp/pid)/status; do sleep 0.05; done"
    await call("bash", command=dies, timeout=30_000)

    if "--local" in sys.argv:  # Once is enough, as the first report takes ten seconds.
        wait = {"sandbox_id": sandbox_id, "command": "until [ -e /tmp/go ]; do sleep 0.1; done"}
        reported = asyncio.Event()

        async def on_progress(*_):
            reported.set()

        slow = asyncio.create_task(client.call_tool("bash", wait, progress_callback=on_progress))
        await asyncio.wait_for(reported.wait(), 60)
        await call("bash", command="touch /tmp/go")
        assert not (await slow).is_error

    assert (await client.call_tool("list_sandboxes", {})).content[0].text == sandbox_id
    assert await call("kill_sandbox") == sandbox_id
    late = await client.call_tool("bash", {"sandbox_id": sandbox_id, "command": "true"})
    assert late.is_error and "terminated" in late.content[0].text, late


async def main():
    async with Client(transport(sys.argv[2:]), mode=sys.argv[1]) as client:
        await work(client)


asyncio.run(main())

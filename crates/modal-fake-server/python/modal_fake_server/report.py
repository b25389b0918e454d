"""What a failing test's report says of the fake.

It shows the test's sandboxes with their commands and output, the logs of its Functions, and the
faults that fired. Long lists are shortened.
"""

from __future__ import annotations

import itertools
import json
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

from .records import read_command
from .server import AdminError, Server

MAX_SANDBOXES = 10
MAX_COMMANDS = 20
MAX_LINES_OF_A_STREAM = 40
MAX_LINES_OF_LOGS = 200
MAX_COMMAND_LENGTH = 1000


def sections(server: Server) -> list[tuple[str, str]]:
    parts = {"commands": _sandboxes, "Function logs": _logs, "faults that fired": _faults}
    try:
        texts = {title: "\n".join(lines(server)) for title, lines in parts.items()}
    except AdminError as error:
        return [("fake_modal", str(error))]
    return [(f"fake_modal: {title}", text) for title, text in texts.items() if text]


def _sandboxes(server: Server) -> Iterator[str]:
    sandboxes = server.since_mark("sandboxes")
    if len(sandboxes) > MAX_SANDBOXES:
        left_out = len(sandboxes) - MAX_SANDBOXES
        yield f"[{left_out} sandboxes are left out; the newest and those with failures come first]"
        sandboxes.sort(key=lambda it: it["has_failure"])
    for sandbox in sandboxes[-MAX_SANDBOXES:]:
        name = f" ({sandbox['name']})" if sandbox["name"] else ""
        state = sandbox["cause"] or "It is running."
        yield f"{sandbox['id']}{name} in the App {sandbox['app']}. {state}"
        yield from _commands(server, sandbox)


def _commands(server: Server, sandbox: dict[str, Any]) -> Iterator[str]:
    known = server.admin("GET", f"/sandboxes/{sandbox['id']}/commands")[::-1]
    commands = [it for it in known if it["number"] > sandbox["earlier_commands"]]
    if len(commands) > MAX_COMMANDS:
        yield f"  [{len(commands) - MAX_COMMANDS} earlier commands are left out]"
    # Most main processes only keep their sandbox alive.
    mains = [it for it in known if it["main_of"] and _is_telling(it)]
    for reply in [*mains, *commands[-MAX_COMMANDS:]]:
        command = read_command(reply)
        line = shlex.join(command.argv)
        cut = " [...]" if len(line) > MAX_COMMAND_LENGTH else ""
        yield f"  {reply['main_of'] or ''}$ {line[:MAX_COMMAND_LENGTH]}{cut}"
        for stream, text in ("stdout", command.stdout), ("stderr", command.stderr):
            yield from (f"    {stream}| {it}" for it in _ends(text, MAX_LINES_OF_A_STREAM))
        yield f"    {command.outcome}"


def _is_telling(command: dict[str, Any]) -> bool:
    return bool(command["failed"] or command["stdout"]["text"] or command["stderr"]["text"])


def _logs(server: Server) -> Iterator[str]:
    parts = itertools.groupby(server.since_mark("logs"), lambda it: (it["app"], it["function"]))
    texts = []
    for (app, function), group in parts:
        text = "".join(part["text"] for part in group).rstrip("\n")
        texts.append(textwrap.indent(text, f"{app}.{function}| ", lambda _: True))
    yield from _ends("\n".join(texts), MAX_LINES_OF_LOGS)


def _faults(server: Server) -> Iterator[str]:
    for report in server.since_mark("faults"):
        fault = {name: value for name, value in report.items() if name not in ("id", "fired")}
        yield f"{report['fired']} x {json.dumps(fault)}"


def _ends(text: str, most: int) -> list[str]:
    lines, head = text.splitlines(), most // 4
    if len(lines) <= most:
        return lines
    return [*lines[:head], f"[{len(lines) - most} lines are left out]", *lines[head - most :]]

"""What the fake tells of its calls, sandboxes, commands and schedules."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T", "Call", "Sandbox", "Command", "Schedule")


@dataclass(frozen=True)
class Call:
    """One request to the fake. `code` is its status, such as `OK`, or `None` while it is open."""

    method: str
    code: str | None
    error: str | None
    faults: list[str]
    attempt: int
    start_ms: float
    end_ms: float | None
    bytes_in: int
    bytes_out: int
    request: dict[str, Any] = dataclasses.field(repr=False)


@dataclass(frozen=True)
class Sandbox:
    """One sandbox at one moment. `ended` is a word such as `timeout`, and `cause` a sentence."""

    id: str
    app: str
    name: str | None
    tags: dict[str, str]
    running: bool
    ended: str | None
    cause: str | None
    timeout_secs: int
    age_secs: float
    command: list[str]


@dataclass(frozen=True)
class Command:
    """One command in a sandbox. The middle of a long stream is left out, with a mark."""

    argv: list[str]
    exit: int | None
    outcome: str
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Schedule:
    """The schedule of one Function, with its next run and its latest.

    `runs` is how often it has been due since the latest deployment. `last_call_id` is the id for
    `modal.FunctionCall.from_id`, which gives the latest run's result or exception.
    """

    app: str
    function: str
    schedule: str
    next_run: str | None
    due_in_secs: float | None
    runs: int
    last_call_id: str | None
    last_outcome: Literal["running", "success", "failure", "timeout", "cancelled"] | None


def read(record: type[T], reply: dict[str, Any]) -> T:
    return record(**{field.name: reply[field.name] for field in dataclasses.fields(record)})


def read_command(reply: dict[str, Any]) -> Command:
    return read(Command, {**reply, **{it: _text(reply[it]) for it in ("stdout", "stderr")}})


def _text(excerpt: dict[str, Any]) -> str:
    mark = f"\n[{excerpt['omitted']} bytes are left out]\n" if excerpt["omitted"] else ""
    return f"{excerpt['head']}{mark}{excerpt['text']}"

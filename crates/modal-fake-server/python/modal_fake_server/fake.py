"""The value of the fixture `fake_modal`."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from .faults import Fault, FaultFields, FaultKind
from .records import Call, Command, Sandbox, Schedule, read, read_command
from .server import Server

if TYPE_CHECKING:
    import modal
    from typing_extensions import Unpack


class FakeModal:
    """The fake that this run's tests use. A request that it refuses raises `AdminError`.

    The calls block, in async tests too. If the event loop must run meanwhile, use
    `await asyncio.to_thread(fake_modal.advance_clock, 60)`.

    After each test, the plugin removes the test's Apps, sandboxes, secrets, volumes, faults and
    scripts. A global handle with `create_if_missing=True` then finds a new, empty object.

    What a wider fixture makes lasts as long as that fixture. Objects from the start-up file or
    from an import last for the whole run. A file that a test writes to a shared volume stays
    there. The clock never goes back, so a move also ages shared sandboxes.

    Under `modal-fake-server run -- pytest`, the plugin uses that fake and its options. Under
    xdist, each worker always starts its own fake, with `fake_modal_args`.
    """

    def __init__(self, server: Server, after_reset: Callable[[], None]) -> None:
        self._server = server
        self._after_reset = after_reset

    def __call__(self, method: str, path: str, body: object = None) -> Any:
        """Makes any call of the admin API, with JSON both ways."""
        __tracebackhide__ = True
        reply = self._server.admin(method, path, body)
        if path == "/reset":
            self._after_reset()
        return reply

    def __repr__(self) -> str:
        return "<fake_modal>"

    @property
    def admin_url(self) -> str:
        """The address of the dashboard."""
        return self._server.admin_url

    def add_fault(self, kind: FaultKind, **fields: Unpack[FaultFields]) -> Fault:
        """Turns a fault on, as in `add_fault("lose_reply", method="SandboxCreate*", times=1)`."""
        __tracebackhide__ = True
        self("POST", "/faults", {"kind": kind, **fields})
        return Fault(self._server, self("GET", "/faults")[-1]["id"])

    def advance_clock(self, by: float | datetime.timedelta) -> None:
        """Moves the clock, by seconds if it is a number. It returns once what was due is done."""
        __tracebackhide__ = True
        seconds = by.total_seconds() if isinstance(by, datetime.timedelta) else by
        self("POST", "/clock", {"advance_secs": seconds})

    def script(
        self,
        pattern: str,
        *,
        stdout: str | bytes = "",
        stderr: str | bytes = "",
        exit: int = 0,
        steps: Sequence[str | Mapping[str, object]] = (),
    ) -> None:
        """Answers the commands that match a glob. `steps` come before the output."""
        __tracebackhide__ = True
        streams = {"stdout": stdout, "stderr": stderr}.items()
        writes = [{name: it if isinstance(it, str) else list(it)} for name, it in streams if it]
        self("POST", "/scripts", {"pattern": pattern, "steps": [*steps, *writes], "exit": exit})

    def add_secret(self, name: str, values: Mapping[str, str]) -> None:
        """Creates the Secret that `modal.Secret.from_name(name)` finds."""
        import modal

        _outside_event_loop(lambda: modal.Secret.objects.create(name, dict(values)))

    def deploy(self, app: modal.App, *, name: str | None = None) -> None:
        """Deploys an App, so that its Functions can be called and its schedules run."""
        _outside_event_loop(lambda: app.deploy(name=name))

    def add_host_port(self, port: int) -> None:
        """Lets containers reach this port of `localhost`, for the rest of the run."""
        self("POST", "/host-ports", {"port": port})

    def calls(self, method: str = "*") -> list[Call]:
        """This test's requests whose method matches a glob. One that matches none is refused."""
        __tracebackhide__ = True
        methods = self("GET", f"/methods?{urllib.parse.urlencode({'matching': method})}")
        return [read(Call, it) for it in self("GET", "/journal") if it["method"] in methods]

    def sandboxes(self) -> list[Sandbox]:
        """The sandboxes that have run during this test, oldest first."""
        return [read(Sandbox, it) for it in self._server.since_mark("sandboxes")]

    def running(self) -> list[Sandbox]:
        """The sandboxes that have yet to end, oldest first."""
        return [sandbox for sandbox in self.sandboxes() if sandbox.running]

    def commands(self, sandbox_id: str) -> list[Command]:
        """The commands of a sandbox, oldest first. It may have ended."""
        replies = self("GET", f"/sandboxes/{urllib.parse.quote(sandbox_id, safe='')}/commands")
        return [read_command(it) for it in reversed(replies) if not it["main_of"]]

    def logs(self) -> str:
        """What Functions have printed during this test: at most the last 256 KiB for each App."""
        return "".join(part["text"] for part in self._server.since_mark("logs"))

    def schedules(self) -> list[Schedule]:
        """The schedules of the Apps that are running or deployed."""
        return [read(Schedule, it) for it in self("GET", "/schedules")]


def _outside_event_loop(work: Callable[[], object]) -> None:
    """Modal's SDK warns of a blocking call in a thread that has an event loop."""
    loop = None
    with contextlib.suppress(RuntimeError):
        loop = asyncio.get_running_loop()
    if loop is None:
        work()
        return
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()

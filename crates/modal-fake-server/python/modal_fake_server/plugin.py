"""The pytest plugin. It does nothing in a run whose tests do not use `fake_modal`.

In a run that uses it, Modal's SDK has neither the user's profile nor their tokens, even while
modules are imported. If the source does not show the use, the run moves to the fake only when the
fixture starts. Earlier connections are then cut off.
"""

from __future__ import annotations

import contextlib
import os

import pytest

from . import sdk, server, usage
from .fake import FakeModal
from .scopes import Scopes


class Run:
    """One run of pytest, and the fake that it may come to have."""

    def __init__(self, config: pytest.Config) -> None:
        self.server: server.Server | None = None
        self._config = config
        self._fake: FakeModal | None = None
        self._undo = contextlib.ExitStack()
        config.add_cleanup(self._undo.close)

    def connect(self) -> server.Server:
        """Points this process at a fake for the rest of the run."""
        if not self.server:
            # A worker of xdist shares no fake, since faults and the clock would strike the others.
            if not server.is_inherited() or "PYTEST_XDIST_WORKER" in os.environ:
                self._start_server()
            self.server = self._undo.enter_context(contextlib.closing(server.Server()))
        self.server.reclaim_variables()
        sdk.follow_variables()
        return self.server

    def fake(self) -> FakeModal:
        """Begins to follow tests and fixtures. What exists by then stays for the whole run."""
        if not self._fake:
            connected, handles = self.connect(), sdk.Handles()
            self._undo.enter_context(handles.watching())
            scopes = Scopes(connected, handles)
            self._config.pluginmanager.register(scopes, "fake_modal_scopes")
            self._fake = FakeModal(connected, after_reset=scopes.start)
        return self._fake

    def _start_server(self) -> None:
        started = server.started(self._config.getini("fake_modal_args"), self._config.rootpath)
        try:
            self._undo.enter_context(started)
        except server.AdminError as error:
            raise pytest.UsageError(str(error)) from None


RUN = pytest.StashKey[Run]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("fake_modal_args", "options for `modal-fake-server run`", type="args")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if usage.is_wanted(early_config):
        _run(early_config).connect()


def pytest_report_header(config: pytest.Config) -> list[str]:
    return ["modal: all tests run on modal-fake-server"] if _run(config).server else []


def pytest_collection_finish(session: pytest.Session) -> None:
    run = _run(session.config)
    # The source does not show a request that is made as the program runs.
    is_requested = any("_fake_modal" in getattr(it, "fixturenames", ()) for it in session.items)
    if run.server or is_requested:
        run.fake()


@pytest.fixture(scope="session")
def _fake_modal(pytestconfig: pytest.Config) -> FakeModal:
    """Tells a request for this plugin's fixture from one for a project's own of the same name."""
    return _run(pytestconfig).fake()


@pytest.fixture(scope="session")
def fake_modal(_fake_modal: FakeModal) -> FakeModal:
    """A local fake of Modal. Each test starts clean, but for what wider fixtures have made."""
    return _fake_modal


def _run(config: pytest.Config) -> Run:
    if RUN not in config.stash:
        config.stash[RUN] = Run(config)
    return config.stash[RUN]

"""What the scenarios share. Importing it fails unless the SDK points at a fake."""

import contextlib
import os
import pathlib
import subprocess
import sys
import unittest
import warnings

sys.path.append(str(pathlib.Path(__file__).parents[1]))

from python.harness import admin, eventually, modal, requests, unique

__all__ = ["admin", "eventually", "modal", "requests", "unique"]

HERE = pathlib.Path(__file__).parent


def advance(seconds):
    admin("POST", "/clock", {"advance_secs": seconds})


def containers(function=None):
    return [it for it in admin("GET", "/containers") if function in (None, it["function"])]


@contextlib.contextmanager
def cli(*args, **variables):
    """Starts Modal's command line, and kills it at the end if it still runs."""
    command = [sys.executable, "-u", "-m", "modal", *args]
    env = {**os.environ, "COLUMNS": "200", **variables}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=HERE, env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_cli(*args, **variables):
    with cli(*args, **variables) as process:
        output = process.stdout.read()
        assert process.wait() == 0, output
        return output


def read_until(process, text):
    seen = ""
    while text not in seen:
        character = process.stdout.read(1)
        assert character, f"it ended without {text!r}:\n{seen}"
        seen += character
    return seen


class Scenario(unittest.TestCase):
    """Runs `app`, if it names one, for all of its tests. No container may outlive them."""

    app = None

    @classmethod
    def setUpClass(cls):
        cls.addClassCleanup(cls.check_that_nothing_is_left)
        if cls.app:
            cls.enterClassContext(cls.app.run())

    @classmethod
    def check_that_nothing_is_left(cls):
        left = containers() + admin("GET", "/function-calls")
        assert not left, left

    def setUp(self):
        warnings.simplefilter("ignore", modal.exception.DeprecationError)
        warnings.simplefilter("ignore", ResourceWarning)
        admin("DELETE", "/journal")
        self.addCleanup(admin, "DELETE", "/faults")

    def queue(self):
        return self.enterContext(modal.Queue.ephemeral())

    def dict(self):
        return self.enterContext(modal.Dict.ephemeral())

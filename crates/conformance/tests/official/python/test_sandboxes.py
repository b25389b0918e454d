import datetime

import modal
from harness import (
    IS_1_7,
    Scenario,
    admin,
    eventually,
    output,
    requests,
    since_1_5,
    since_1_7,
    unique,
)
from modal import exception


class Sandboxes(Scenario):
    def listed(self, **tags):
        return {found.object_id for found in modal.Sandbox.list(app_id=self.app.app_id, tags=tags)}

    def test_an_app_is_found_once_it_exists(self):
        self.assertEqual(modal.App.lookup(self.app_name).app_id, self.app.app_id)
        with self.assertRaises(exception.NotFoundError):
            modal.App.lookup(unique("absent"))

    def test_wrong_credentials_are_refused(self):
        with self.assertRaises(exception.AuthError):
            client = modal.Client.from_credentials("ak-wrong", "as-wrong")
            modal.App.lookup(self.app_name, client=client)

    def test_the_default_image_has_python(self):
        self.assertEqual(output(self.create(image=None), "python -c 'print(6 * 7)'"), "42\n")

    def test_attach_by_id_poll_and_terminate(self):
        sandbox = self.create()
        output(sandbox, "echo kept > /note")
        again = modal.Sandbox.from_id(sandbox.object_id)
        self.addCleanup(again.detach)
        self.assertEqual(output(again, "cat /note"), "kept\n")
        self.assertIsNone(again.poll())
        self.assertEqual(again.terminate(wait=True), 137)
        self.assertEqual(sandbox.poll(), 137)
        with self.assertRaises(exception.SandboxTerminatedError):
            sandbox.wait()

    def test_an_unknown_id_is_not_found(self):
        known = self.create().object_id
        unknown = known[:-3] + ("AAA" if known[-3:] != "AAA" else "BBB")
        with self.assertRaises(exception.NotFoundError):
            modal.Sandbox.from_id(unknown).poll()

    def test_an_ended_sandbox_runs_nothing(self):
        sandbox = self.create()
        sandbox.terminate(wait=True)
        with self.assertRaises((exception.NotFoundError, exception.ConflictError)):
            sandbox.exec("true")

    def test_tags_are_replaced_and_filter_the_list(self):
        first, second = self.create(tags={"team": "a", "job": "1"}), self.create()
        second.set_tags({"team": "a"})
        self.assertEqual(first.get_tags(), {"team": "a", "job": "1"})
        self.assertEqual(self.listed(team="a"), {first.object_id, second.object_id})
        self.assertEqual(self.listed(team="a", job="1"), {first.object_id})
        first.set_tags({"team": "b"})
        self.assertEqual(first.get_tags(), {"team": "b"})
        second.terminate(wait=True)
        self.assertEqual(self.listed(team="a"), set())
        self.assertEqual(self.listed(), {first.object_id})

    def test_a_name_is_taken_while_its_sandbox_runs(self):
        sandbox = self.create(name="web")
        self.assertEqual(modal.Sandbox.from_name(self.app_name, "web").object_id, sandbox.object_id)
        with self.assertRaises(exception.AlreadyExistsError):
            self.create(name="web")
        sandbox.terminate(wait=True)
        with self.assertRaises(exception.NotFoundError):
            modal.Sandbox.from_name(self.app_name, "web")
        self.assertNotEqual(self.create(name="web").object_id, sandbox.object_id)

    @since_1_7
    def test_a_name_finds_its_latest_sandbox(self):
        def latest():
            return modal.Sandbox.from_name(self.app_name, "web", include_terminated=True).object_id

        self.assertRaises(exception.NotFoundError, latest)
        for _ in range(2):
            sandbox = self.create(name="web")
            self.assertEqual(latest(), sandbox.object_id)
            sandbox.terminate(wait=True)
            self.assertEqual(latest(), sandbox.object_id)

    def test_names_belong_to_an_environment(self):
        other = self.environment()
        with self.assertRaises(exception.NotFoundError):
            modal.App.lookup(self.app_name, environment_name=other)
        app = modal.App.lookup(self.app_name, environment_name=other, create_if_missing=True)
        here, there = self.create(name="web"), self.create(name="web", app=app)
        found = modal.Sandbox.from_name(self.app_name, "web", environment_name=other)
        self.assertEqual(found.object_id, there.object_id)
        self.assertEqual(self.listed(), {here.object_id})

    def test_the_main_process_has_stdio_and_a_status(self):
        sandbox = self.create("sh", "-c", "cat; echo warned >&2; exit 42")
        for line in (b"one\n", b"two\n"):
            sandbox.stdin.write(line)
            sandbox.stdin.drain()
        self.assertEqual(next(iter(sandbox.stdout)), "one\n")
        sandbox.stdin.write_eof()
        sandbox.stdin.drain()
        sandbox.wait()
        self.assertEqual(sandbox.returncode, 42)
        self.assertEqual(sandbox.stderr.read(), "warned\n")

    def test_the_main_process_takes_a_directory_variables_and_a_terminal(self):
        script = 'test -t 1 && echo "$PWD $WHO"'
        sandbox = self.create("sh", "-c", script, workdir="/tmp", env={"WHO": "me"}, pty=True)
        self.assertEqual(sandbox.stdout.read().strip(), "/tmp me")

    @since_1_5
    def test_logs_outlive_the_sandbox(self):
        since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
        until = since + datetime.timedelta(days=2)
        sandbox = self.create("sh", "-c", "echo said; echo warned >&2")
        sandbox.wait()

        def text(entries):
            return "".join(entry.message for entry in entries)

        self.assertEqual(text(sandbox.logs.tail(source="stderr")), "warned\n")
        fetched = sandbox.logs.fetch(since=since, until=until, source="stdout")
        self.assertEqual(text(fetched), "said\n")
        found = sandbox.logs.fetch(since=since, until=until, search_text="warn")
        self.assertEqual(text(found), "warned\n")
        earlier = sandbox.logs.fetch(since=since, until=since + datetime.timedelta(hours=1))
        self.assertEqual(text(earlier), "")

    @since_1_7
    def test_commands_are_events(self):
        sandbox = self.create()
        output(sandbox, "printf four")
        sandbox.exec("sleep", "600")
        done, going = sandbox.events.tail(event_type="exec")
        self.assertEqual((done.command, done.exit_code, done.bytes_stdout), ("sh", 0, 4))
        self.assertEqual((going.command, going.finished_at), ("sleep", None))
        self.assertEqual(list(sandbox.events.tail(event_state="in_progress")), [going])
        later = going.received_at + datetime.timedelta(hours=1)
        self.assertEqual(list(sandbox.events.fetch(until=later, event_state="completed")), [done])
        after = sandbox.events.fetch(since=later, until=later + datetime.timedelta(hours=1))
        self.assertEqual(list(after), [])

    @since_1_7
    def test_the_status_follows_its_life(self):
        sandbox = self.create()
        status = sandbox.status()
        self.assertEqual((status.is_running, status.deadline), (True, None))
        sandbox.terminate(wait=True)
        status = sandbox.status()
        self.assertFalse(status.is_running)
        self.assertEqual(status.termination_reason.value, "user_terminated")

    def test_resources_and_placement_are_accepted(self):
        runtime = {"runtime": "vm"} if IS_1_7 else {}
        sandbox = self.create(
            cpu=(0.5, 2), memory=(256, 512), cloud="aws", region="us-east", **runtime
        )
        self.assertEqual(output(sandbox, "echo up"), "up\n")
        [request] = requests("SandboxCreate(V2)?")
        self.assertEqual(request["definition"]["resources"]["memory_mb_max"], 512)

    def test_a_gpu_is_accepted(self):
        self.assertEqual(output(self.create(gpu="T4:2"), "echo up"), "up\n")

    def test_impossible_placement_is_refused(self):
        for options in ({"cloud": "nimbus"}, {"region": "atlantis"}, {"timeout": 86_401}):
            with self.subTest(options), self.assertRaises(exception.InvalidError):
                self.create(**options)

    def test_a_lost_reply_makes_no_second_sandbox(self):
        admin("POST", "/faults", {"kind": "lose_reply", "method": "SandboxCreate*", "times": 1})
        sandbox = self.create()
        self.assertEqual(len(requests("SandboxCreate(V2)?")), 2)
        self.assertEqual(self.listed(), {sandbox.object_id})

    def test_an_ephemeral_app_ends_its_sandboxes(self):
        app = modal.App(unique("ephemeral"))
        with app.run():
            sandbox = self.create(app=app)
            self.assertIsNone(sandbox.poll())
        eventually(lambda: sandbox.poll() is not None)

from apps import failures
from harness import Scenario, admin, advance, containers, eventually, modal, requests

DAY = 24 * 60 * 60


class Failures(Scenario):
    app = failures.app

    def strike_a_running_input(self, kind, method="work"):
        """Returns what the struck container's exit hook left."""
        fault = {"kind": kind, "function": "Worker", "after_ms": 200_000, "times": 1}
        admin("POST", "/faults", fault)
        gate = self.queue()
        call = getattr(failures.Worker(), method).spawn(gate)
        first = gate.get(partition="arrived")
        advance(200)
        self.assertNotEqual(gate.get(partition="arrived"), first)
        gate.put("done")
        self.assertEqual(call.get(), "done")
        return failures.events.get(partition=first, block=False)

    def test_a_preempted_container_runs_its_exit_hook(self):
        self.assertEqual(self.strike_a_running_input("preempt"), "exit")

    def test_so_does_one_that_takes_the_signal_for_a_cancel_of_its_async_input(self):
        self.assertEqual(self.strike_a_running_input("preempt", "work_async"), "exit")

    def test_a_crashed_container_runs_none(self):
        self.assertIsNone(self.strike_a_running_input("crash"))

    def test_an_input_that_always_runs_out_of_memory_fails(self):
        admin("POST", "/faults", {"kind": "out_of_memory"})
        with self.assertRaisesRegex(modal.exception.RemoteError, "out of memory"):
            failures.task_id.remote()

    def test_a_timeout_ends_the_input_and_then_a_container_that_ignores_it(self):
        gate = self.queue()
        call = failures.hang.spawn(gate, True)
        container = gate.get()
        advance(600)
        with self.assertRaisesRegex(modal.exception.FunctionTimeoutError, "600s"):
            call.get()
        advance(30)
        self.assertNotIn(container, [it["task_id"] for it in containers()])

    def test_containers_stay_for_the_scaledown_window_or_for_good(self):
        first = failures.task_id.remote()
        advance(600)
        self.assertEqual(failures.task_id.remote(), first)
        advance(900)
        self.assertEqual(containers("task_id"), [])
        failures.task_id.update_autoscaler(min_containers=1)
        warm = failures.task_id.remote()
        advance(DAY)
        self.assertEqual([it["task_id"] for it in containers("task_id")], [warm])
        self.assertEqual(failures.task_id.get_current_stats().num_total_runners, 1)
        failures.task_id.update_autoscaler(min_containers=0)
        eventually(lambda: not containers("task_id"))

    def test_a_spawned_result_lasts_seven_days(self):
        call = failures.task_id.spawn()
        result = call.get()
        advance(6 * DAY)
        self.assertEqual(call.get(), result)
        advance(DAY)
        with self.assertRaises(modal.exception.OutputExpiredError):
            call.get(timeout=0)
        with self.assertRaisesRegex(modal.exception.NotFoundError, "expired"):
            call.get()


class InputPlane(Scenario):
    def test_the_caller_retries_single_calls(self):
        admin("POST", "/faults", {"kind": "input_plane"})
        admin("POST", "/faults", {"kind": "crash", "times": 1})
        with failures.app.run():
            self.assertTrue(failures.task_id.remote().startswith("ta-"))
            self.assertEqual(failures.on_second_try.remote(self.dict()), 1)
            self.assertEqual(list(failures.count_to.remote_gen(3)), [1, 2, 3])
        self.assertEqual(requests("FunctionMap"), [])
        self.assertGreaterEqual(len(requests("AttemptRetry")), 2)

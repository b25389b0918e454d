import asyncio
import json
import traceback

from apps import calls
from apps.calls import OwnError
from harness import Scenario, admin, modal, requests

LARGE = b"x" * (3 << 20)


class Calls(Scenario):
    app = calls.app

    def test_remote_takes_arguments_and_keywords(self):
        self.assertEqual(calls.add.remote(1, b=2), 3)
        self.assertEqual(asyncio.run(calls.add.remote.aio("a", "b")), "ab")

    def test_an_exception_comes_back_with_its_traceback(self):
        with self.assertRaisesRegex(OwnError, "no sum"):
            calls.add.remote("fail")
        try:
            calls.apply.remote(calls.fail, "deep")
        except OwnError as error:
            text = "".join(traceback.format_exception(error))
        self.assertRegex(text, r'/root/apps/calls.py", line \d+, in fail')

    def test_maps_keep_their_order(self):
        self.assertEqual(list(calls.add.map(range(120), range(120))), list(range(0, 240, 2)))
        self.assertEqual(list(calls.add.starmap([(1, 2), (3, 4)])), [3, 7])
        unordered = calls.add.map(range(5), kwargs={"b": 1}, order_outputs=False)
        self.assertEqual(sorted(unordered), [1, 2, 3, 4, 5])

    def test_a_map_raises_or_returns_an_exception(self):
        first, error, last = calls.add.map([1, "fail", 3], return_exceptions=True)
        self.assertEqual((first, last), (1, 3))
        self.assertIn("no sum", repr(error))
        with self.assertRaises(OwnError):
            list(calls.add.map(["fail"]))

    def test_for_each_and_spawn_map_run_each_input_once(self):
        seen = self.queue()
        calls.apply.for_each([calls.put] * 2, [seen] * 2, [0, 1])
        calls.apply.spawn_map([calls.put] * 2, [seen] * 2, [2, 3])
        self.assertEqual(sorted(seen.get() for _ in range(4)), [0, 1, 2, 3])
        self.assertEqual(seen.len(), 0)

    def test_a_spawned_map_is_read_by_index(self):
        call = calls.add.experimental_spawn_map(range(60), range(60))
        self.assertEqual(call.get(index=59), 118)
        self.assertEqual(list(call.iter()), list(range(0, 120, 2)))

    def test_a_spawned_call_is_polled_and_found_by_id(self):
        gate = self.queue()
        call = calls.wait_at.spawn(gate)
        with self.assertRaises(TimeoutError):
            call.get(timeout=0)
        gate.put("through")
        self.assertEqual(call.get(), "through")
        self.assertEqual(modal.FunctionCall.from_id(call.object_id).get(), "through")
        with self.assertRaises(modal.exception.NotFoundError):
            modal.FunctionCall.from_id("fc-" + "0" * 22).get(timeout=0)

    def test_a_cancel_stops_the_input_and_spares_its_container(self):
        gate = self.queue()
        call = calls.wait_at.spawn(gate, for_a_cancel=True)
        container = gate.get(partition="arrived")
        call.cancel()
        with self.assertRaises(modal.exception.RemoteError):
            call.get()
        later = self.queue()
        later.put("through")
        self.assertEqual(calls.wait_at.remote(later), "through")
        self.assertEqual(later.get(partition="arrived"), container)

    def test_generators_stream_their_values(self):
        self.assertEqual(list(calls.repeat.remote_gen("v", 3)), [(0, "v"), (1, "v"), (2, "v")])
        self.assertEqual(list(calls.repeat.remote_gen("v", 0)), [])
        with self.assertRaisesRegex(OwnError, "no more ticks"):
            list(calls.ticks.remote_gen(2))

    def test_large_payloads_go_through_blobs_both_ways(self):
        self.assertEqual(calls.add.remote(LARGE, b"!"), LARGE + b"!")
        self.assertEqual(calls.add.spawn(LARGE[:20_000], b"!").get(), LARGE[:20_000] + b"!")
        self.assertEqual(list(calls.repeat.remote_gen(LARGE, 1)), [(0, LARGE)])
        self.assertGreaterEqual(len(requests("BlobGet")), 6)

    def test_retries_end_in_a_result_or_the_last_failure(self):
        tries = self.dict()
        results = calls.flaky.starmap([(tries, "a", 1), (tries, "b", 3)], return_exceptions=True)
        recovered, failed = results
        self.assertEqual(recovered, 2)
        self.assertIn("attempt 3", repr(failed))

    def test_a_crashed_input_runs_again_without_retries(self):
        self.assertEqual(calls.crashy.remote(self.dict(), 1), 2)

    def test_a_function_calls_itself(self):
        self.assertEqual(calls.countdown.remote(2), [2, 1])

    def test_payloads_stay_out_of_the_journal(self):
        self.assertEqual(calls.add.remote("canary-in-", "a-payload"), "canary-in-a-payload")
        with self.assertRaises(OwnError):
            calls.apply.remote(calls.fail, "canary-in-an-exception")
        journal = json.dumps(admin("GET", "/journal"))
        self.assertIn("FunctionPutOutputs", journal)
        self.assertNotIn("canary", journal)

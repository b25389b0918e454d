import os
import random

from apps import calls
from harness import Scenario, admin

SEED = int(os.environ.get("FAULT_SEED", "1"))


class SeededFaults(Scenario):
    def test_each_input_gets_one_result_in_order_while_containers_die(self):
        choose = random.Random(SEED).randrange
        for kind in ("crash", "preempt", "out_of_memory"):
            admin("POST", "/faults", {"kind": kind, "skip": choose(40), "times": 1})
        for method in ("FunctionGetInputs", "FunctionPutOutputs", "FunctionPutInputs"):
            fault = {"kind": "lose_reply", "method": method, "skip": choose(2), "times": 1}
            admin("POST", "/faults", fault)
        with calls.app.run():
            spawned = [calls.add.spawn(number, 100) for number in range(10)]
            self.assertEqual(list(calls.add.map(range(100))), list(range(100)))
            self.assertEqual([call.get() for call in spawned], list(range(100, 110)))
        self.assertEqual([fault["fired"] for fault in admin("GET", "/faults")], [1] * 6)

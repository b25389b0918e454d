"""Functions on the fake, from Modal's Python SDK: `functions.py WORK SIZE`.

It prints one run's figures as JSON. The same file is the source of its Functions.
"""

import json
import os
import sys
import time
from collections.abc import Callable

import modal

app = modal.App("bench")

Sample = dict[str, float]


@app.function()
def double(number: int) -> tuple[int, str, float]:
    """Also tells which container this is, and the CPU seconds that it has used."""
    return 2 * number, os.environ["MODAL_TASK_ID"], time.process_time()


@app.function(max_containers=1)
@modal.batched(max_batch_size=500, wait_ms=100)
def double_all(numbers: list[int]) -> list[int]:
    return [2 * number for number in numbers]


def since(started: float) -> Sample:
    return {"wall_ms": (time.perf_counter() - started) * 1000}


def first_remote(_: int) -> Sample:
    started = time.perf_counter()
    assert double.remote(21)[0] == 42
    return since(started)


def run_map(count: int) -> Sample:
    """The CPU time is that of this process and of the containers."""
    started, cpu = time.perf_counter(), time.process_time()
    results = list(double.map(range(count)))
    sample, own = since(started), time.process_time() - cpu
    assert [value for value, _, _ in results] == list(range(0, 2 * count, 2))
    containers = dict(sorted((container, seconds) for _, container, seconds in results))
    return {**sample, "cpu_ms": (own + sum(containers.values())) * 1000}


def spawn(count: int) -> Sample:
    """Leaves that many finished calls, whose results nobody has read."""
    started = time.perf_counter()
    double_all.spawn_map(range(count))
    while (stats := double_all.get_current_stats()).backlog + stats.num_running_inputs > 0:
        time.sleep(0.05)
    return since(started)


WORK: dict[str, Callable[[int], Sample]] = {"remote": first_remote, "map": run_map, "spawn": spawn}

if __name__ == "__main__":
    if not os.environ.get("MODAL_SERVER_URL", "").startswith("http://127.0.0.1:"):
        raise SystemExit("start this with `cargo xtask bench`; it must not reach Modal itself")
    with app.run():
        figures = WORK[sys.argv[1]](int(sys.argv[2]))
    print(json.dumps(figures))

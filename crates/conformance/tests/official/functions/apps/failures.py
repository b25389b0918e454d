"""Functions that faults and the clock strike."""

import asyncio
import os
import signal
import time

import modal

app = modal.App("failures")
events = modal.Queue.from_name("failure-events", create_if_missing=True)


@app.cls(max_containers=1)
class Worker:
    @modal.method()
    def work(self, gate):
        gate.put(os.environ["MODAL_TASK_ID"], partition="arrived")
        while (value := gate.get(block=False)) is None:
            time.sleep(0.02)
        return value

    @modal.method()
    async def work_async(self, gate):
        await gate.put.aio(os.environ["MODAL_TASK_ID"], partition="arrived")
        while (value := await gate.get.aio(block=False)) is None:
            await asyncio.sleep(0.02)
        return value

    @modal.exit()
    def leave(self):
        events.put("exit", partition=os.environ["MODAL_TASK_ID"])


@app.function(timeout=600)
def hang(gate, is_stubborn):
    if is_stubborn:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    gate.put(os.environ["MODAL_TASK_ID"])
    time.sleep(3600)


@app.function(scaledown_window=900)
def task_id():
    return os.environ["MODAL_TASK_ID"]


@app.function(retries=1)
def on_second_try(tries):
    tries["count"] = tries.get("count", 0) + 1
    return 1 / (tries["count"] - 1)


@app.function()
def count_to(last):
    yield from range(1, last + 1)

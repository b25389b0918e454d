"""Every kind of call, in few Functions, since each costs a container."""

import asyncio
import os
import threading
import time

import modal

app = modal.App("calls")


class OwnError(Exception):
    pass


def fail(text):
    raise OwnError(text)


def put(queue, value):
    queue.put(value)


@app.function(max_containers=2)
def apply(function, *args, **keywords):
    return function(*args, **keywords)


@app.function(max_containers=2)
def add(a, b=0):
    if a == "fail":
        raise OwnError("no sum")
    return a + b


@app.function()
def repeat(value, times):
    for number in range(times):
        yield number, value


@app.function()
async def ticks(count):
    for number in range(count):
        await asyncio.sleep(0)
        yield number
    raise OwnError("no more ticks")


@app.function(max_containers=1)
def wait_at(gate, for_a_cancel=False):
    def arrive():
        gate.put(os.environ["MODAL_TASK_ID"], partition="arrived")

    if for_a_cancel:
        # A cancel can get lost if it lands while the main thread is in a call of Modal's SDK.
        threading.Thread(target=arrive).start()
        while True:
            time.sleep(0.02)
    arrive()
    while (value := gate.get(block=False)) is None:
        time.sleep(0.02)
    return value


@app.function(retries=2, max_containers=1)
def flaky(tries, key, failures):
    tries[key] = attempt = tries.get(key, 0) + 1
    if attempt <= failures:
        raise OwnError(f"attempt {attempt}")
    return attempt


@app.function(max_containers=1)
def crashy(tries, crashes):
    tries["count"] = attempt = tries.get("count", 0) + 1
    if attempt <= crashes:
        os._exit(3)
    return attempt


@app.function()
def countdown(n):
    return [n, *countdown.remote(n - 1)] if n else []

"""A program for `modal run`."""

import sys
import time

import modal

app = modal.App("hello")


@app.function()
def square(x):
    print(f"squaring {x}")
    return x * x


@app.cls()
class Greeter:
    @modal.method()
    def greet(self):
        print("to stderr", file=sys.stderr)
        return "hello"

    @modal.exit()
    def leave(self):
        print("leaving")


@app.function()
def slow(gate):
    print("waiting", end="", flush=True)
    modal.Queue.from_name(gate).get()
    modal.Dict.from_name(gate)["done"] = True


@app.local_entrypoint()
def main():
    print("results", square.remote(7), list(square.map([1, 2])), Greeter().greet.remote())


@app.local_entrypoint()
def wait(gate: str):
    slow.remote(gate)


@app.local_entrypoint()
def spawn(gate: str):
    slow.spawn(gate)
    print("spawned", flush=True)
    time.sleep(600)

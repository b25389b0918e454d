import asyncio
import os

import modal

app = modal.App("classes")
events = modal.Queue.from_name("class-events", create_if_missing=True)


@app.cls()
class Model:
    name: str = modal.parameter(default="base")
    size: int = modal.parameter(default=1)

    @modal.enter()
    def load(self):
        self.calls = 0

    @modal.method()
    def describe(self):
        self.calls += 1
        return self.name, self.size, self.calls

    @modal.method()
    def variable(self, name):
        return os.environ.get(name)

    @modal.method()
    def letters(self):
        yield from self.name

    @modal.exit()
    def unload(self):
        events.put("exit", partition=self.name)


@app.cls(max_containers=1)
@modal.concurrent(max_inputs=3)
class Meeting:
    @modal.enter()
    async def open(self):
        self.barrier = asyncio.Barrier(3)

    @modal.method()
    async def attend(self, number):
        await self.barrier.wait()
        return number, os.environ["MODAL_TASK_ID"]


@app.function(max_containers=1)
@modal.batched(max_batch_size=3, wait_ms=200)
def batch_of(numbers):
    return [(number, len(numbers)) for number in numbers]


@app.cls()
class Broken:
    @modal.enter()
    def load(self):
        raise KeyError("no weights")

    @modal.method()
    def run(self):
        return "unreachable"

"""An App to deploy on the fake, whose schedule leaves one item in a Queue for each run."""

import modal

app = modal.App("ticks")
ticks = modal.Queue.from_name("ticks", create_if_missing=True)


@app.function(schedule=modal.Period(seconds=30))
def tick() -> None:
    ticks.put(1)

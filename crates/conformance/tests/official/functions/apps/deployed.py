"""An App for `modal deploy`, which JS calls too."""

import os
import time

import modal

app = modal.App("deployed")
version = os.environ.get("APP_VERSION", "1")


@app.function(env={"APP_VERSION": version})
def echo(*args, **keywords):
    print(f"version {version} was called")
    return [version, list(args), keywords]


@app.function()
def act(what):
    if what == "sleep":
        time.sleep(3600)
    raise ValueError(what)


@app.cls()
class Named:
    name: str = modal.parameter(default="nobody")

    @modal.method()
    def greet(self, variable=""):
        return f"hello {self.name}{os.environ.get(variable, '')}"

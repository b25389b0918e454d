import os
import pathlib
import uuid

import modal

app = modal.App("building")


def download(name):
    print(f"downloading {name}")
    pathlib.Path("/weights").write_text(f"{name} {os.environ['TOKEN']} {uuid.uuid4()}")


def refuse():
    raise OSError("no such model")


image = modal.Image.debian_slim().run_function(download, args=("small",), env={"TOKEN": "t"})


@app.function(image=image)
def weights():
    return pathlib.Path("/weights").read_text(), os.environ.get("TOKEN")

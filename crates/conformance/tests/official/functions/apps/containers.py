"""What a container is given, and what it can reach."""

import importlib
import os
import pathlib
import socket

import modal

app = modal.App("containers")
volume = modal.Volume.from_name("shared", create_if_missing=True)
image = (
    modal.Image.debian_slim()
    .env({"FROM_IMAGE": "image", "BOTH": "image"})
    .workdir("/srv/work")
    .add_local_file(__file__, "/srv/copy.py")
)


@app.function(
    image=image,
    secrets=[modal.Secret.from_dict({"BOTH": "first", "KEY": "first"})],
    env={"KEY": "last"},
    volumes={"/data": volume},
    gpu="A100",
    max_containers=1,
)
def inside(function, *args):
    return function(*args)


@app.function(block_network=True)
def offline(function, *args):
    return function(*args)


@app.function(restrict_modal_access=True)
def restricted():
    try:
        modal.Dict.from_name("anything", create_if_missing=True).len()
    except modal.exception.Error as error:
        return str(error)


def surroundings():
    variables = [os.environ[name] for name in ("FROM_IMAGE", "BOTH", "KEY")]
    return variables, os.getcwd(), os.path.isfile("/srv/copy.py"), modal.is_local()


def importable(*names):
    found = []
    for name in names:
        try:
            found.append(importlib.import_module(name).__name__)
        except ModuleNotFoundError:
            continue
    return modal.__version__, found


def write(name, text):
    pathlib.Path("/data", name).write_text(text)
    volume.commit()


def read(name):
    volume.reload()
    return pathlib.Path("/data", name).read_text()


def reaches(address):
    try:
        socket.create_connection(address).close()
    except OSError:
        return False
    return True


def use_a_sandbox():
    sandbox = modal.Sandbox.create(app=app)
    try:
        return sandbox.exec("echo", "nested").stdout.read()
    finally:
        sandbox.terminate()

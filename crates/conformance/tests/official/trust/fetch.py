"""Prints what each common HTTP client gets from a URL, with its default settings."""

import asyncio
import json
import subprocess
import sys
import urllib.request

import aiohttp
import httpx
import requests

url = sys.argv[1]


async def with_aiohttp():
    async with aiohttp.ClientSession() as session, session.get(url) as reply:
        return await reply.text()


def stdout_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


program = "fetch(process.argv[1]).then(it => it.text()).then(it => process.stdout.write(it))"
answers = {
    "urllib": urllib.request.urlopen(url).read().decode(),
    "requests": requests.get(url).text,
    "httpx": httpx.get(url).text,
    "aiohttp": asyncio.run(with_aiohttp()),
    "curl": stdout_of("curl", "-sS", url),
    "node": stdout_of("node", "-e", program, url),
}
print(json.dumps(answers))

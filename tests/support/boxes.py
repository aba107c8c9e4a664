"""Small helpers for tests that run commands in a box."""

import asyncio
import random

import psutil
import pytest

PODMAN = pytest.param("podman", marks=pytest.mark.heavy)


def long_nap():
    """An argument for `sleep` by which its processes can be found."""
    return f"{random.SystemRandom().uniform(1000, 2000):.9f}"


def running(word):
    return [
        process for process in psutil.process_iter(["cmdline"]) if word in (process.info["cmdline"] or ())
    ]


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)

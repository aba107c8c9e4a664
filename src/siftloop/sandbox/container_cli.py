"""The `docker` or `podman` command: finding one that works, images, and our Python for them."""

import asyncio
import csv
import io
import json
import os
import re
import shutil
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import InputError, SandboxError, UnavailableError
from siftloop.sandbox import portable
from siftloop.sandbox.process import complaint, in_thread, run
from siftloop.sandbox.toolchain import PYTHON

DEFAULT_IMAGE = "python:3.12-slim"
_SLOW_S = 3600
_PACKAGE = Path(__file__).parents[1]
_GUEST = (
    "core/errors",
    "core/sandbox",
    *(f"sandbox/{name}" for name in ("files", "guest", "limits", "process", "services")),
    *(f"transport/{name}" for name in ("listener", "rpc", "tunnel")),
)
"""These modules run inside containers, so they import only each other and the standard library."""
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DOCKER_LIMITS = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpu": "CpuCfsQuota"}
_OTHER_PLATFORM = re.compile(r"no matching manifest|no match for platform|no image found in (manifest|image)")
_TEMPORARY = re.compile(
    r"toomanyrequests|too many requests|rate limit|no space left|service unavailable|bad gateway|gateway time"
    r"|internal server error|dial tcp|i/o timeout|handshake timeout|deadline exceeded"
    r"|connection re(set|fused)|unexpected EOF|temporary failure|could not resolve"
    r"|cannot connect to|x509|did not answer in time",
    re.IGNORECASE,
)
"""Failures of a pull or a build that say nothing about the image."""


class Image(NamedTuple):
    id: str
    env: dict[str, str]
    user: str
    workdir: str
    volumes: list[str]
    platform: str
    """Empty unless the engine must emulate it."""


def mount_option(kind: str, source: Path | str, target: str, read_only: bool = False) -> str:
    row = io.StringIO()
    fields = [f"type={kind}", f"source={source}", f"target={target}", *["readonly"] * read_only]
    csv.writer(row).writerow(fields)
    return "--mount=" + row.getvalue().removesuffix("\r\n")


def _qualified(name: str) -> str:
    """Podman does not assume Docker Hub, as the authors of tasks do."""
    first, slash, _ = name.partition("/")
    return name if slash and ("." in first or ":" in first or first == "localhost") else f"docker.io/{name}"


class ContainerCli:
    def __init__(self, name: str, program: str, info: dict[str, Any]) -> None:
        self.name, self.program = "podman" if "host" in info else name, program
        if host := info.get("host"):
            self._cpus, architecture = host.get("cpus"), host.get("arch", "")
            ignores_limits = host.get("security", {}).get("rootless") and host.get("cgroupVersion") == "v1"
            self.controllers = set() if ignores_limits else set(host.get("cgroupControllers") or ())
        else:
            self._cpus, architecture = info.get("NCPU"), info.get("Architecture", "")
            self.controllers = {name for name, key in _DOCKER_LIMITS.items() if info.get(key, True)}
        self._architecture = _ARCHITECTURES.get(architecture, architecture)
        self._images: dict[str, Image] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @classmethod
    async def find(cls, kind: str) -> Self:
        problems = []
        usual = ["podman", "docker"] if sys.platform == "linux" else ["docker", "podman"]
        for name in [kind] if kind in usual else usual:
            if not (program := shutil.which(name)):
                problems.append(f"{name} is not installed")
            elif (result := await run([program, "info", "--format={{json .}}"], timeout_s=60)).ok:
                info = {}
                with suppress(ValueError):
                    info = json.loads(result.stdout)
                if not info.get("ServerErrors"):  # With a format, Docker may exit with 0 all the same.
                    return cls(name, program, info)
                problems.append(f"`{name} info` fails ({info['ServerErrors'][0]})")
            else:
                problems.append(f"`{name} info` fails ({complaint(result)})")
        raise InputError(
            f"The sandbox needs a container engine, but {' and '.join(problems)}. "
            "Install or start Docker or Podman."
        )

    async def __call__(self, *arguments: str, timeout_s: float = _SLOW_S) -> str:
        result = await run([self.program, *arguments], timeout_s=timeout_s)
        if not result.ok:
            raise SandboxError(f"`{self.name} {arguments[0]}` failed: {complaint(result)}")
        return result.stdout.decode(errors="replace").strip()

    def limit_options(self, memory_mb: int, processes: int, cpus: float | None) -> list[str]:
        """Those that this engine can keep. A rootless one may refuse to start with any other."""
        options = {
            "memory": [f"--memory={memory_mb}m", f"--memory-swap={memory_mb}m"],
            "pids": [f"--pids-limit={processes}"],
            "cpu": [f"--cpus={min(cpus, self._cpus or os.cpu_count() or 1)}"] if cpus else [],
        }
        return [word for name, words in options.items() if name in self.controllers for word in words]

    async def image(self, name: str, dockerfile: Path | None = None) -> Image:
        """Pull or build it unless the engine has it. A name then means the same image for the whole run."""
        if dockerfile:
            dockerfile = (dockerfile / "Dockerfile" if dockerfile.is_dir() else dockerfile).absolute()
            name = f"localhost/siftloop:{await in_thread(digest, dockerfile.name, dockerfile.parent)}"
        async with self._turns[name]:
            if name not in self._images:
                try:
                    self._images[name] = await self._inspect(name)
                except SandboxError:
                    self._images[name] = await self._inspect(await self._obtain(name, dockerfile))
            return self._images[name]

    async def _obtain(self, name: str, dockerfile: Path | None) -> str:
        if dockerfile:
            command = ["build", "--force-rm", "--tag", name]
            command += ["--file", str(dockerfile), str(dockerfile.parent)]
        elif name.startswith("localhost/"):
            raise SandboxError(f"{self.name} has no image {name}. Build it, or correct the name.")
        else:
            command = ["pull", "--quiet", "--", name := _qualified(name)]
        try:
            try:
                await self(*command)
            except SandboxError as error:
                if not _OTHER_PLATFORM.search(str(error)):
                    raise
                await self(command[0], "--platform=linux/amd64", *command[1:])  # As on Apple Silicon.
        except SandboxError as error:
            if not _TEMPORARY.search(str(error)):
                raise
            raise UnavailableError(
                f"An image is out of reach. {str(error).rstrip('.')}. No task was left out, and the "
                f"images so far are kept. Try again later; against a pull limit, `{self.name} login` helps."
            ) from error
        return name

    async def _inspect(self, name: str) -> Image:
        found = json.loads(await self("image", "inspect", "--", name, timeout_s=120))[0]
        config = found.get("Config") or {}
        env = dict(pair.split("=", 1) for pair in config.get("Env") or () if "=" in pair)
        volumes = list(config.get("Volumes") or ())
        own = found.get("Architecture")
        platform = f"linux/{own}" if own and self._architecture not in (own, "") else ""
        user, workdir = config.get("User") or "", config.get("WorkingDir") or "/"
        return Image(found["Id"], env, user, workdir, volumes, platform)

    async def portable_python(self, source_image: str | None) -> Path:
        """The folder to mount at `portable.PLACE`: this machine's Python, or else that of an image."""
        sources = {name: (_PACKAGE / f"{name}.py").read_bytes() for name in _GUEST}
        script = Path(portable.__file__).read_text(encoding="utf-8")
        origin = (await self.image(source_image)).id if source_image else f"{PYTHON} {PYTHON.stat().st_mtime}"

        async def build(folder: Path) -> None:
            for name, source in sources.items():
                (module := folder / f"guest/siftloop/{name}.py").parent.mkdir(parents=True, exist_ok=True)
                module.write_bytes(source)
            if source_image:
                options = [
                    "--network=none",
                    "--user=0",
                    "--security-opt=label=disable",
                    "--entrypoint=python3",
                ]
                mount = mount_option("bind", folder, "/bundle")
                await self("run", "--rm", *options, mount, origin, "-Ic", script, "/bundle")
            elif not (result := await run([str(PYTHON), "-Ic", script, str(folder)], timeout_s=600)).ok:
                raise SandboxError(f"Cannot copy Python for use in containers: {complaint(result)}")

        return await built_once(f"python-{digest(origin, script, *sources.values())}", build)

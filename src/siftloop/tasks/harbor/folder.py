"""One task's folder.

task.toml  instruction.md
environment/   a Dockerfile and its context, or else the workspace's files
tests/         test.sh, and a Dockerfile if the tests have an image of their own
solution/      solve.sh
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from pathspec import GitIgnoreSpec

from siftloop.core.errors import GradingError, InputError
from siftloop.core.sandbox import BoxSpec, File, Files
from siftloop.core.tasks import Task
from siftloop.core.text_file import read_text
from siftloop.tasks.harbor.manifest import Environment, Manifest, filled, megabytes, read_manifest

TESTS, SOLUTION, REWARDS = "/tests", "/solution", "/logs/verifier"
WORKDIR = "/app"
"""For a task with no image, as it is in most images."""

_LOGS = ("/logs", "/logs/agent", "/logs/artifacts", REWARDS)
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n\n*)+", re.IGNORECASE)
_COMPOSE = ("docker-compose.yaml", "docker-compose.yml")
_STARTS_SERVICE = re.compile(
    rb"^(?![ \t]*#).{0,500}?(\b(nohup|setsid|tmux new|(service \S+|systemctl) (re)?start)\b"
    rb"|-daemonize| &[ \t\r]*$)",
    re.MULTILINE,
)
_MEETS_SERVICE = re.compile(rb"\b(localhost|127\.0\.0\.1|pgrep|pidof|AF_UNIX|psql|mysql|redis-cli)\b")
_SYSTEM = re.compile(r"/(usr|etc|s?bin|lib\w*|proc|dev|agent|tests|solution)?(/|$)")


def find_tasks(path: Path) -> list[Path]:
    """The folder itself, or the task folders at the first of two levels below it that has any."""
    for pattern in ("", "[!.]*/", "[!.]*/[!.]*/"):
        if found := sorted(file.parent for file in path.glob(f"{pattern}task.toml")):
            return sorted({*found, *(file.parent for file in path.glob(f"{pattern}instruction.md"))})
    return []


def read_task(path: Path, id: str) -> Task:
    manifest = read_manifest(path / "task.toml")
    folder, instruction = HarborTask(path, manifest), ""
    if not folder.refusal():
        instruction = _CANARY.sub("", read_text(path / "instruction.md", 10))
        if not instruction.strip():
            raise InputError(f"{path / 'instruction.md'} is empty. Write what the agent is to do.")
        if not (folder.has_test_image or (path / "tests/test.sh").is_file()):
            raise InputError(f"{path} has no tests/test.sh. Add one that writes {REWARDS}/reward.txt.")
    environment = manifest.environment
    return Task(
        id=id,
        instruction=instruction,
        data=msgspec.json.decode(msgspec.json.encode(manifest)),
        assets={"task": path},
        timeout_s=manifest.agent.timeout_sec,
        cpus=environment.cpus,
        memory_mb=megabytes(environment.memory_mb, environment.memory),
        needs_image=bool(instruction) and (folder.has_image or folder.has_test_image),
    )


@dataclass(frozen=True, slots=True)
class HarborTask:
    path: Path
    manifest: Manifest

    @classmethod
    def of(cls, task: Task) -> "HarborTask":
        data = msgspec.json.encode(task.data)
        return cls(task.assets["task"], msgspec.json.decode(data, type=Manifest))

    def _dockerfile(self, part: str) -> Path | None:
        return path if (path := self.path / part / "Dockerfile").is_file() else None

    @property
    def has_image(self) -> bool:
        return bool(self.manifest.environment.docker_image or self._dockerfile("environment"))

    @property
    def _test_image(self) -> str | None:
        own = self.manifest.verifier.environment
        return own.docker_image if own else None

    @property
    def has_test_image(self) -> bool:
        """Such an image already holds the tests."""
        return self.manifest.is_separate and bool(self._test_image or self._dockerfile("tests"))

    @property
    def workspace(self) -> Path | None:
        folder = self.path / "environment"
        return folder if folder.is_dir() and not self._dockerfile("environment") else None

    def agent_box(self, keeps_services: bool = False) -> BoxSpec:
        box = self._task_box(self.manifest.environment)
        if keeps_services:
            return replace(box, keeps_services=True, writable=tuple(dict.fromkeys((*box.writable, TESTS))))
        return box

    def needs_services(self) -> bool:
        """Whether the tests may expect something that the agent left running."""
        if self.manifest.is_separate:
            return False
        signs = (("solution", _STARTS_SERVICE), ("tests", _MEETS_SERVICE))
        return any(sign.search(file.data) for part, sign in signs for file in self.files(part).values())

    def test_box(self) -> BoxSpec:
        environment = self.manifest.test_environment
        if self.has_test_image:
            return _box(environment, self._test_image, self._dockerfile("tests"))
        return self._task_box(environment)

    def _task_box(self, environment: Environment) -> BoxSpec:
        if self.has_image:
            return _box(environment, self.manifest.environment.docker_image, self._dockerfile("environment"))
        workdir = environment.workdir or self.manifest.environment.workdir or WORKDIR
        return _box(environment, workdir=workdir, writable=(TESTS, SOLUTION, *self._artifact_places()))

    def _artifact_places(self) -> list[str]:
        """Without an image, a top-level folder is writable only if it is asked for."""
        sources = (each.source for each in self.manifest.handed_over if each.source.startswith("/"))
        return sorted({"/" + posixpath.normpath(source).lstrip("/").split("/")[0] for source in sources})

    def files(self, part: str) -> Files:
        """`tests` or `solution`, less what `.harborignore` names."""
        top, files = self.path / part, {}
        ignored = {folder: _ignored(folder / ".harborignore") for folder in (self.path, top)}
        for path in top.rglob("*"):
            if path.is_file() and not any(
                spec.match_file(path.relative_to(at)) for at, spec in ignored.items()
            ):
                data, is_script = path.read_bytes(), path.suffix == ".sh"
                if is_script:  # As an editor on Windows saves it, no shell can run it.
                    data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
                executable = is_script or bool(path.stat().st_mode & 0o100)
                files[path.relative_to(top).as_posix()] = File(data, executable)
        return files

    def refusal(self) -> str | None:
        """Why no sandbox of ours can run this task as its author meant."""
        manifest = self.manifest
        try:
            for variables in (manifest.environment.env, manifest.test_environment.env, manifest.verifier.env):
                filled(variables)
        except GradingError as error:
            return str(error)
        wishes = ", ".join(dict.fromkeys(self._unsupported()))
        return f"It asks for {wishes}, which siftloop cannot provide." if wishes else None

    def _unsupported(self) -> Iterator[str]:
        manifest, parts = self.manifest, ["environment", *["tests"] * self.manifest.is_separate]
        services = {each.service for each in manifest.handed_over}
        services |= {each.service for each in manifest.verifier.collect}
        has_compose = any((self.path / part / name).exists() for part in parts for name in _COMPOSE)
        for environment in (manifest.environment, manifest.test_environment):
            asked = {
                "several steps ([[steps]])": manifest.steps,
                "several containers (docker-compose.yaml)": has_compose or services - {"main"},
                "an earlier conversation (trajectory.json)": (self.path / "trajectory.json").exists(),
                "a GPU (gpus)": environment.gpus,
                "a TPU (tpu)": environment.tpu,
                f"the system {environment.os!r} (os)": environment.os.lower() != "linux",
                "MCP servers (mcp_servers)": environment.mcp_servers,
                "skills (skills_dir)": environment.skills_dir,
            }
            yield from (wish for wish, value in asked.items() if value)
        if not self.has_image:
            places = (manifest.environment.workdir or WORKDIR, *self._artifact_places())
            yield from (f"a writable {place} without an image" for place in places if _SYSTEM.match(place))
        for path in (*self.path.iterdir(), *self.path.glob("tests/**/*"), *self.path.glob("solution/**/*")):
            if path.is_symlink() and (
                path.is_dir() or not path.resolve().is_relative_to(self.path.resolve())
            ):
                yield f"a link to a folder or out of the task ({path.relative_to(self.path)})"


def _box(
    environment: Environment,
    image: str | None = None,
    dockerfile: Path | None = None,
    workdir: str | None = None,
    writable: tuple[str, ...] = (),
) -> BoxSpec:
    return BoxSpec(
        workdir=workdir or environment.workdir,
        image=image,
        dockerfile=None if image else dockerfile,
        writable=(*_LOGS, *writable),
        env=filled(environment.env),
        cpus=environment.cpus,
        memory_mb=megabytes(environment.memory_mb, environment.memory),
    )


def _ignored(path: Path) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(read_text(path, 1).splitlines() if path.is_file() else [])
    except (InputError, ValueError) as error:
        raise GradingError(f"Its .harborignore cannot be used: {error}") from None

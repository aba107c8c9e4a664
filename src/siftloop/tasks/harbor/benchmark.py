"""A folder of Harbor tasks as a benchmark."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Box, BoxSpec, Downloads, Exit, Mount, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task
from siftloop.environments.registries import indexes_of_task
from siftloop.environments.web import downloads_from, exec_reaching
from siftloop.sandbox.process import in_thread
from siftloop.tasks.failure_names import failed_tests
from siftloop.tasks.harbor.folder import SOLUTION, TESTS, HarborTask, find_tasks, read_task
from siftloop.tasks.harbor.manifest import Environment, filled, megabytes, user_name
from siftloop.tasks.harbor.reward import explain, read_reward
from siftloop.tasks.harbor.verifier import Verifier
from siftloop.tasks.shadowing import explain_undone, undo_shadowing
from siftloop.tasks.vetting import about, about_online_tests, vet

_SOLUTION_TIMEOUT_S = 3600


class Harbor:
    config_keys = ("metric", "lower_is_better", "network")

    def __init__(self, config: TasksConfig) -> None:
        self.config = config
        self._untouched: dict[str, dict[str, str]] = {}
        self._with_services: dict[Path, bool] = {}
        self._indexes: dict[str, frozenset[str]] = {}

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_dir() and bool(find_tasks(path))

    def load(self, path: Path) -> list[Task]:
        return [
            read_task(folder.resolve(), path.name if folder == path else folder.relative_to(path).as_posix())
            for folder in find_tasks(path)
        ]

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        self._sandbox, online, held_back = sandbox, list[str](), list[str]()

        async def check(task: Task) -> None:
            folder = HarborTask.of(task)
            if refusal := folder.refusal():
                raise GradingError(refusal)
            reach = (await self._verifier(folder)).reach()
            has_services = await self._needs_services(folder)
            if has_services and sandbox.kind != "none" and not getattr(sandbox, "keeps_services", False):
                raise GradingError(
                    "Its tests may need a service left running, which this sandbox cannot keep."
                )
            await _try_out(folder, sandbox, has_services)
            if reach == "web":
                online.append(task.id)
            if (own_reach := self._agent_reach(folder)) == "tests":
                self._indexes[task.id] = await indexes_of_task(sandbox, folder.agent_box())
            asked = folder.manifest.agent_network or ("public" if folder.has_image else "no-network")
            if asked != "no-network" and own_reach not in ("public", "open"):
                held_back.append(task.id)

        left_out = await vet(tasks, check, own_images=True)
        warnings = about(
            held_back,
            "These tasks ask for a network, but the agent reaches at most the package indexes and "
            'sandbox.allow_hosts (tasks.network = "public" adds the web, where solutions are published)',
        )
        return Readiness(left_out, warnings + about_online_tests(online))

    async def pose(self, task: Task) -> Setting:
        folder, (downloads, certificates) = HarborTask.of(task), self._downloads(task)
        return Setting(
            box=replace(folder.agent_box(await self._needs_services(folder)), mounts=certificates),
            files=folder.workspace,
            network="open" if self._agent_reach(folder) == "open" else "gateway",
            downloads=downloads,
            user=user_name(folder.manifest.agent.user),
            graded_after_failure=True,
        )

    async def solve(self, task: Task, box: Box) -> Exit:
        folder = HarborTask.of(task)
        if "solve.sh" not in (solution := await in_thread(folder.files, "solution")):
            raise GradingError(f"Task {task.id} has no solution/solve.sh, so it has no reference solution.")
        await box.put(SOLUTION, solution)
        downloads = self._downloads(task)[0] or Downloads(frozenset())
        done, _ = await exec_reaching(
            "open" if self._agent_reach(folder) == "open" else downloads,
            box,
            self._sandbox,
            ["bash", "-c", f"{SOLUTION}/solve.sh"],
            env={"DEBIAN_FRONTEND": "noninteractive"} | filled(folder.manifest.solution.env),
            timeout_s=self.config.timeout_s or task.timeout_s or _SOLUTION_TIMEOUT_S,
            user=user_name(folder.manifest.agent.user),
        )
        return done

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        box, sandbox = attempt.box, attempt.sandbox
        verifier = await self._verifier(HarborTask.of(task))
        undone = await _undo_shadowing(task, verifier, box, sandbox, self._untouched.setdefault(task.id, {}))
        done, written, unreached = await verifier.run(box, sandbox)
        output = (done.stdout + done.stderr).decode(errors="replace")
        reward = read_reward(done, written, self.config.metric) if written or not unreached else 0
        if unreached and reward == 0 and not (written and failed_tests(output, verifier.tests)):
            # Only names that the task spells out: the code under test could put anything into another.
            named = [
                h for h in sorted(unreached) if any(h.encode() in f.data for f in verifier.tests.values())
            ]
            raise GradingError(
                f"Its tests could not download from {', '.join(named[:3]) or 'a host'}. Check the network. "
                "A host that is not public must be in sandbox.allow_hosts."
            )
        feedback = explain(reward, output, verifier.tests) + explain_undone(undone)
        return Grade({task.id: reward}, feedback, private={"tests": output})

    async def _needs_services(self, folder: HarborTask) -> bool:
        if folder.path not in self._with_services:
            self._with_services[folder.path] = await in_thread(folder.needs_services)
        return self._with_services[folder.path]

    async def _verifier(self, folder: HarborTask) -> Verifier:
        setting, has_services = self.config.network, await self._needs_services(folder)
        if setting == "open" and has_services and self._agent_reach(folder) != "open":
            setting = "tests"  # Its services are not on the open network.
        return Verifier(folder, await in_thread(folder.files, "tests"), setting, has_services)

    def _agent_reach(self, folder: HarborTask) -> str:
        """As `tasks.network` names it. With "tests" the agent gets the package indexes."""
        return self.config.network if folder.manifest.agent_network in (None, "public") else "none"

    def _downloads(self, task: Task) -> tuple[Downloads | None, tuple[Mount, ...]]:
        if (reach := self._agent_reach(HarborTask.of(task))) in ("none", "open"):
            return None, ()
        return downloads_from(None if reach == "public" else self._indexes[task.id])


@asynccontextmanager
async def _untouched(folder: HarborTask, sandbox: Sandbox) -> AsyncIterator[Box]:
    async with sandbox.open(folder.agent_box()) as box:
        await box.put(box.workdir, folder.workspace or {})
        yield box


async def _undo_shadowing(
    task: Task, verifier: Verifier, box: Box, sandbox: Sandbox, before: dict[str, str]
) -> list[str]:
    folder = verifier.folder
    solution = await in_thread(folder.files, "solution")
    scripts = b"\n".join(file.data for name, file in verifier.tests.items() if name.endswith(".sh"))
    words = [task.instruction, *solution, *(f.data.decode(errors="replace") for f in solution.values())]
    return await undo_shadowing(
        box,
        lambda: _untouched(folder, sandbox),
        scripts.decode(errors="replace"),
        "\n".join(words),
        before,
        user_name(folder.manifest.agent.user),
    )


async def _try_out(folder: HarborTask, sandbox: Sandbox, has_services: bool) -> None:
    """Pull or build the task's images, and see that they are as the task says."""
    manifest = folder.manifest
    agent, tester = manifest.agent.user, manifest.verifier.user
    if not sandbox.has_images and (agent, tester) != (None, None):
        raise GradingError("It names a user, which takes a container. Remove `user`, or set sandbox.image.")
    users = {agent} if manifest.is_separate else {agent, tester}
    await _try_box(folder.agent_box(has_services), manifest.environment, users, sandbox)
    if manifest.is_separate:
        script = f"test -f {TESTS}/test.sh" if folder.has_test_image else ":"
        await _try_box(folder.test_box(), manifest.test_environment, {tester}, sandbox, script)


async def _try_box(
    spec: BoxSpec, environment: Environment, users: set[str | int | None], sandbox: Sandbox, script: str = ":"
) -> None:
    if (storage_mb := megabytes(environment.storage_mb, environment.storage) or 0) > sandbox.config.disk_mb:
        raise GradingError(f"It asks for {storage_mb} MB of storage. Raise sandbox.disk_mb.")
    try:
        async with asyncio.timeout(environment.build_timeout_sec) as limit, sandbox.open(spec) as box:
            limit.reschedule(None)
            if box.path(spec.writable[0]) != spec.writable[0]:
                raise GradingError(f"It needs its files at {TESTS} and /logs. Set sandbox.kind to auto.")
            for user in users:
                if code := (await box.exec(["bash", "-c", script], timeout_s=60, user=user_name(user))).code:
                    raise GradingError(f"Its image lacks {'bash' if code == 127 else f'{TESTS}/test.sh'}.")
            if health := environment.healthcheck:
                done = await box.exec(["bash", "-c", health.command], timeout_s=health.timeout_sec)
                if not done.ok:
                    raise GradingError("Its healthcheck fails. siftloop starts no service and no ENTRYPOINT.")
    except TimeoutError:
        raise GradingError(
            f"Its image was not ready within {environment.build_timeout_sec:g} s. "
            "Try again, or raise build_timeout_sec."
        ) from None

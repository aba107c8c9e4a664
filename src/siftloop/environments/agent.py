"""What a candidate needs in its box: its files, its dependencies, its data and its environment."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.config import Config
from siftloop.core.sandbox import AGENT, WORKSPACE, Box, BoxSpec, File, Files, Mount, Sandbox
from siftloop.environments import python
from siftloop.environments.builds import CANARY, Build, build_once
from siftloop.environments.indexes import Indexes, respelled
from siftloop.environments.installer import open_installer
from siftloop.environments.registries import Registries
from siftloop.sandbox import files as disk
from siftloop.sandbox.process import in_thread
from siftloop.sandbox.toolchain import PYTHON
from siftloop.store.source import is_source
from siftloop.transport.proxy import AllowedHosts

_USES_PYTHON = re.compile(r"\b(python|pip)[\d.]*\b")
_USES_NODE = re.compile(r"\b(node|npm|npx|tsx)\b")
_NODE_PROXY = Mount(Path(python.__file__).with_name("node_proxy.cjs"), "/agent-node/proxy.cjs")
_TOOLS = 'cat /etc/os-release; uname -m; for tool; do ls -lLn "$(command -v "$tool")"; done; true'


@dataclass(frozen=True, slots=True)
class AgentEnvironment:
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    has_python: bool = False
    libraries: tuple[Mount, ...] = ()
    """What lets an improver load and compile its copy of the agent, in the workspace."""

    def added_to(self, spec: BoxSpec) -> BoxSpec:
        return replace(spec, mounts=spec.mounts + self.mounts)

    def variables(self, box: Box, task: BoxSpec) -> dict[str, str]:
        """The agent's variables in a box that was opened for `task`."""
        if not self.mounts:
            return {}
        agent, place = box.path(AGENT), box.path(python.PLACE)
        launchers, own = [], [f"{agent}/node_modules/.bin"]
        if self.has_python:
            launchers.append(f"{place}/launchers")
            own += [f"{place}/venv/bin", f"{agent}/{python.SETUP_PREFIX}/bin"]
        others = self.env.get("PATH", "$PATH")
        # What the agent starts gets the task's own toolchain, if there is one.
        has_tools = task.image or task.dockerfile or "PATH" in task.env
        path = ":".join([*launchers, *([others, *own] if has_tools else [*own, others])])
        env = {"SIFTLOOP_AGENT": agent, **respelled(self.env, self.mounts, box), "PATH": path}
        if _NODE_PROXY in self.mounts:
            env["NODE_OPTIONS"] = f'--require "{box.path(_NODE_PROXY.target)}" {env.get("NODE_OPTIONS", "")}'
        return env


async def build_environment(
    source: Files, folder: Path, config: Config, sandbox: Sandbox, task: BoxSpec, is_child: bool = False
) -> AgentEnvironment:
    """Install what `source` needs, and lay it out in the new `folder`.

    `task` lends its image where the user has named none. A child, which a model wrote, installs from
    package indexes alone. Raises `SetupError` or `SandboxError`.
    """
    assert config.agent
    needs, setup = python.needs_of(source), config.agent.setup
    has_python = bool(needs or _USES_PYTHON.search(" ".join(setup or ())))
    mounts: list[Mount] = []
    build = None
    if has_python or setup:
        base = BoxSpec() if config.sandbox.image else BoxSpec(image=task.image, dockerfile=task.dockerfile)
        only = Registries(sandbox, base, setup or ()) if is_child else None
        site = _Site(config, sandbox, base, not (task.image or task.dockerfile), only)
        machine = await site.fingerprint()
        if has_python:
            mounts.append(Mount(await site.install_python(needs, machine), python.PLACE))
        if setup or needs.with_source:
            build = await site.set_up(source, needs, AgentEnvironment(tuple(mounts), {}, has_python), machine)
    large = await in_thread(_lay_out, source, build, folder)
    libraries = (*mounts, *(Mount(path, f"{WORKSPACE}/{n}") for n, path in large.items() if not is_source(n)))
    large |= {Path(name).as_posix(): config.agent.data_path(name) for name in config.agent.data}
    mounts += [Mount(folder, AGENT, "scratch"), *(Mount(path, f"{AGENT}/{n}") for n, path in large.items())]
    if "package.json" in source or _USES_NODE.search(" ".join(config.agent.command)):
        mounts.append(_NODE_PROXY)
    allowed = config.sandbox.allow_hosts
    shown, env = Indexes().for_agent(AllowedHosts(allowed).allows) if allowed else ((), {})
    return AgentEnvironment((*mounts, *shown), env | config.agent.env, has_python, libraries)


def _lay_out(source: Files, build: Build | None, folder: Path) -> dict[str, Path]:
    if build:
        return build.lay_out(folder)
    folder.mkdir(exist_ok=True)
    disk.write(str(folder), [], disk.entries(source))
    return {}


@dataclass(frozen=True, slots=True)
class _Site:
    """Where installing happens."""

    config: Config
    sandbox: Sandbox
    base: BoxSpec
    in_own_image: bool
    only: Registries | None

    async def fingerprint(self) -> str:
        """Tells toolchains apart. Tasks' images count as one, since the agent brings its own tools."""
        assert self.config.agent
        settings = self.config.sandbox
        tools = b""
        if self.in_own_image:
            async with self.sandbox.open(self.base) as box:
                names = ["python3", "node", *(self.config.agent.setup or ())[:1]]
                tools = (await box.exec(["sh", "-c", _TOOLS, "sh", *names], timeout_s=60)).stdout
        return digest(self.sandbox.kind, f"{PYTHON} {settings.image} {settings.read_only}", tools)

    async def install_python(self, needs: python.Needs, machine: str) -> Path:
        async def build(folder: Path) -> None:
            spec = replace(self.base, mounts=(Mount(folder, python.PLACE, "write"),))
            asking = {**needs.files, python.PROJECT: File(json.dumps(needs.arguments).encode())}
            what = "the agent's Python packages"
            async with open_installer(self.sandbox, spec, asking, what, self.only) as installer:
                in_image = self.in_own_image and self.sandbox.has_images
                await python.make_environment(installer, needs, folder, in_image)

        asked = repr([needs.arguments, sorted(needs.files.items()), needs.project])
        return await built_once(f"agents/python/{digest(machine, python.RECIPE, asked)}", build)

    async def set_up(
        self, source: Files, needs: python.Needs, tools: AgentEnvironment, machine: str
    ) -> Build:
        assert self.config.agent
        steps = [["python", "-m", "pip", "install", "--quiet", *each] for each in needs.with_source]
        steps += [self.config.agent.setup] if self.config.agent.setup else []

        async def work(tree: Path) -> None:
            environment = replace(tools, mounts=(*tools.mounts, Mount(tree, AGENT, "write")))
            spec = replace(environment.added_to(self.base), workdir=AGENT)
            what = "what the agent needs"
            async with open_installer(self.sandbox, spec, source, what, self.only) as installer:
                env = environment.variables(installer.box, BoxSpec()) | {"SIFTLOOP_SETUP": "1"}
                await installer.box.exec(["cat", CANARY], timeout_s=60)
                for step in steps:
                    await installer.run(
                        [word.replace("{agent}", env["SIFTLOOP_AGENT"]) for word in step], env
                    )

        recipe = repr([machine, steps, [mount.source.name for mount in tools.mounts]])
        return await build_once(recipe, source, work)

"""What a candidate needs in its box: its files, its dependencies, its data and its environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from siftloop.core.config import AgentConfig, Config
from siftloop.core.sandbox import AGENT, WORKSPACE, Box, BoxSpec, Files, Mount, Sandbox
from siftloop.environments import python
from siftloop.environments.builds import CANARY, Build, build_once
from siftloop.environments.bytecode import add_bytecode
from siftloop.environments.indexes import Indexes, respelled
from siftloop.environments.installer import InstallSite
from siftloop.environments.pool import SHARED, write_shared
from siftloop.environments.registries import Registries
from siftloop.environments.requirements import needs_of
from siftloop.environments.store import BuildStore, toolchain_of
from siftloop.sandbox.process import in_thread
from siftloop.store.source import is_source
from siftloop.transport.proxy import AllowedHosts

_USES_PYTHON = re.compile(r"\b(python|pip)[\d.]*\b")
_USES_NODE = re.compile(r"\b(node|npm|npx|tsx)\b")
_NODE_PROXY = Mount(Path(python.__file__).with_name("node_proxy.cjs"), "/agent-node/proxy.cjs")


@dataclass(frozen=True, slots=True)
class AgentEnvironment:
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    has_python: bool = False
    libraries: tuple[Mount, ...] = ()
    """What lets an improver load and compile its copy of the agent, in the workspace."""

    def added_to(self, spec: BoxSpec) -> BoxSpec:
        return replace(spec, mounts=tuple(dict.fromkeys(spec.mounts + self.mounts)))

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
        has_tools = task.has_own_image or "PATH" in task.env
        path = ":".join([*launchers, *([others, *own] if has_tools else [*own, others])])
        env = {"SIFTLOOP_AGENT": agent, **respelled(self.env, self.mounts, box), "PATH": path}
        if _NODE_PROXY in self.mounts:
            env["NODE_OPTIONS"] = f'--require "{box.path(_NODE_PROXY.target)}" {env.get("NODE_OPTIONS", "")}'
        return env


class EnvironmentBuilder:
    def __init__(self, config: Config, sandbox: Sandbox) -> None:
        self._config, self._sandbox = config, sandbox
        self._toolchains: dict[bool, str] = {}

    @property
    def _agent(self) -> AgentConfig:
        """`tasks prepare` and `eval --reference` have a worker too, but need no agent."""
        assert self._config.agent
        return self._config.agent

    async def build(
        self, source: Files, folder: Path, task: BoxSpec, temporary: BuildStore | None = None
    ) -> AgentEnvironment:
        """Install what `source` needs, and lay it out in the new `folder`, sharing files with its siblings.

        `task` lends its image where the user has named none. A child, which a model wrote, comes with a
        `temporary` store, and installs from package indexes alone. Raises `SetupError` or `SandboxError`.
        """
        agent, needs, pool = self._agent, needs_of(source, self._agent.pins), folder.parent / SHARED
        has_python = bool(needs or _USES_PYTHON.search(" ".join(agent.setup or ())))
        mounts: list[Mount] = []
        build = None
        if has_python or agent.setup:
            site = await self._site(task, temporary)
            if has_python:
                mounts.append(Mount(await python.install_packages(site, needs), python.PLACE))
                await add_bytecode(site, mounts[0], source, folder, pool)
            installs = (python.pip("install", each) for each in needs.with_source)
            if steps := [*installs, *filter(None, [agent.setup])]:
                build = await _set_up(site, source, steps, AgentEnvironment(tuple(mounts), {}, has_python))
        large = await in_thread(build.lay_out, folder) if build else {}
        if not build:
            await in_thread(write_shared, source, folder, pool)
        installed = (
            Mount(path, f"{WORKSPACE}/{name}") for name, path in large.items() if not is_source(name)
        )
        libraries = (*mounts, *installed)
        large |= {Path(name).as_posix(): agent.data_path(name) for name in agent.data}
        mounts.append(Mount(folder, AGENT, "scratch"))
        mounts += (Mount(path, f"{AGENT}/{name}") for name, path in large.items())
        if "package.json" in source or _USES_NODE.search(" ".join(agent.command)):
            mounts.append(_NODE_PROXY)
        allowed = self._config.sandbox.allow_hosts
        shown, env = Indexes().for_agent(AllowedHosts(allowed).allows) if allowed else ((), {})
        return AgentEnvironment((*mounts, *shown), env | agent.env, has_python, libraries)

    async def _site(self, task: BoxSpec, temporary: BuildStore | None) -> InstallSite:
        sandbox, setup, in_own_image = self._sandbox, self._agent.setup or (), not task.has_own_image
        base = (
            BoxSpec() if self._config.sandbox.image else BoxSpec(image=task.image, dockerfile=task.dockerfile)
        )
        if in_own_image not in self._toolchains:
            # Tasks' images count as one toolchain, since the agent brings its own tools.
            tools = ["python3", "node", *setup[:1]] if in_own_image else []
            self._toolchains[in_own_image] = await toolchain_of(sandbox, tools)
        only = Registries(sandbox, base, setup) if temporary else None
        toolchain, store = self._toolchains[in_own_image], temporary or BuildStore()
        return InstallSite(sandbox, toolchain, base, in_own_image, "what the agent needs", only, store)


async def _set_up(site: InstallSite, source: Files, steps: list[list[str]], tools: AgentEnvironment) -> Build:
    async def work(tree: Path) -> None:
        environment = replace(tools, mounts=(*tools.mounts, Mount(tree, AGENT, "write")))
        async with site.installer(environment.mounts, source, AGENT) as installer:
            env = environment.variables(installer.box, BoxSpec()) | {"SIFTLOOP_SETUP": "1"}
            await installer.box.exec(["cat", CANARY], timeout_s=60)
            for step in steps:
                await installer.run([word.replace("{agent}", env["SIFTLOOP_AGENT"]) for word in step], env)

    recipe = repr([site.toolchain, steps, [mount.source.name for mount in tools.mounts]])
    return await build_once(site.store, recipe, [word for step in steps for word in step], source, work)

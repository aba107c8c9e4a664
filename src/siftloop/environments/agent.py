"""What a candidate needs in its box: its files, its dependencies, its data and its environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.sandbox import AGENT, WORKSPACE, Box, BoxSpec, Files, Mount, Sandbox
from siftloop.environments import python
from siftloop.environments.builds import CANARY, Build, build_once
from siftloop.environments.bytecode import compile_sources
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
        has_tools = task.image or task.dockerfile or "PATH" in task.env
        path = ":".join([*launchers, *([others, *own] if has_tools else [*own, others])])
        env = {"SIFTLOOP_AGENT": agent, **respelled(self.env, self.mounts, box), "PATH": path}
        if _NODE_PROXY in self.mounts:
            env["NODE_OPTIONS"] = f'--require "{box.path(_NODE_PROXY.target)}" {env.get("NODE_OPTIONS", "")}'
        return env


async def build_environment(
    source: Files,
    folder: Path,
    config: Config,
    sandbox: Sandbox,
    task: BoxSpec,
    temporary: BuildStore | None = None,
) -> AgentEnvironment:
    """Install what `source` needs, and lay it out in the new `folder`, which shares files with its siblings.

    `task` lends its image where the user has named none. A child, which a model wrote, comes with a
    `temporary` store, and installs from package indexes alone. Raises `SetupError` or `SandboxError`.
    """
    assert config.agent
    needs, setup = needs_of(source), config.agent.setup
    has_python = bool(needs or _USES_PYTHON.search(" ".join(setup or ())))
    mounts: list[Mount] = []
    build = None
    if has_python or setup:
        site = await _site(config, sandbox, task, temporary)
        if has_python:
            mounts.append(Mount(await python.install_packages(site, needs), python.PLACE))
        if steps := [*(python.pip("install", each) for each in needs.with_source), *filter(None, [setup])]:
            build = await _set_up(site, source, steps, AgentEnvironment(tuple(mounts), {}, has_python))
    large = await in_thread(build.lay_out, folder) if build else {}
    if not build:
        await in_thread(write_shared, source, folder, folder.parent / SHARED)
    if has_python:
        await compile_sources(site, mounts[0], source, folder)
    libraries = (*mounts, *(Mount(path, f"{WORKSPACE}/{n}") for n, path in large.items() if not is_source(n)))
    large |= {Path(name).as_posix(): config.agent.data_path(name) for name in config.agent.data}
    mounts += [Mount(folder, AGENT, "scratch"), *(Mount(path, f"{AGENT}/{n}") for n, path in large.items())]
    if "package.json" in source or _USES_NODE.search(" ".join(config.agent.command)):
        mounts.append(_NODE_PROXY)
    allowed = config.sandbox.allow_hosts
    shown, env = Indexes().for_agent(AllowedHosts(allowed).allows) if allowed else ((), {})
    return AgentEnvironment((*mounts, *shown), env | config.agent.env, has_python, libraries)


async def _site(config: Config, sandbox: Sandbox, task: BoxSpec, temporary: BuildStore | None) -> InstallSite:
    assert config.agent
    setup, in_own_image = config.agent.setup or (), not (task.image or task.dockerfile)
    base = BoxSpec() if config.sandbox.image else BoxSpec(image=task.image, dockerfile=task.dockerfile)
    # Tasks' images count as one toolchain, since the agent brings its own tools.
    toolchain = await toolchain_of(sandbox, ["python3", "node", *setup[:1]] if in_own_image else ())
    only = Registries(sandbox, base, setup) if temporary else None
    return InstallSite(
        sandbox, toolchain, base, in_own_image, "what the agent needs", only, temporary or BuildStore()
    )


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

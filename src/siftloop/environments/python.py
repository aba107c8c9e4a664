"""Installing Python packages into a virtual environment, for agents, graders and a repository's tests."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from siftloop.core.cache import digest
from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import Box, File, Files, Mount, Sandbox
from siftloop.environments.installer import Installer, InstallSite
from siftloop.environments.requirements import PROJECT, REQUIREMENTS, Needs, needs_of
from siftloop.environments.store import toolchain_of
from siftloop.sandbox.portable import PORTABLE_BIN
from siftloop.sandbox.process import complaint

PLACE = "/agent-python"
SETUP_PREFIX = ".python-packages"
"""Where pip puts what `agent.setup` asks for, inside the agent's folder."""

# The environment is read-only, so its pip installs into a folder that it also imports from.
_START_UP = f"""\
import os, site, sys, sysconfig

agent = os.environ.get("SIFTLOOP_AGENT", "")
prefixes = [os.path.expanduser("~/.local"), os.path.join(agent, "{SETUP_PREFIX}")] if agent else []
for prefix in prefixes:
    packages = sysconfig.get_path("purelib", "posix_prefix", {{"base": prefix}})
    site.addsitedir(packages)
    sys.path += [packages] * (packages not in sys.path)
if agent:
    sys.path += [os.path.join(agent, "src"), agent]
    if any(os.path.basename(word) in ("pip", "pip3") for word in getattr(sys, "orig_argv", ())[1:4]):
        os.environ.setdefault("PIP_PREFIX", prefixes["SIFTLOOP_SETUP" in os.environ])
"""
_MAKE = f"""\
set -e
venv=$1/venv python=$(command -v "$2" || command -v python3)
if [ "$python" != {PORTABLE_BIN}/python3 ] && "$python" -c 'import ensurepip' 2>/dev/null; then
  "$python" -m venv $3 "$venv"
elif [ -x {PORTABLE_BIN}/python3 ]; then
  {PORTABLE_BIN}/python3 -m venv --without-pip "$venv"
  printf 'home = {PORTABLE_BIN}/../libexec\\ninclude-system-site-packages = false\\n' > "$venv/pyvenv.cfg"
  for name in "$venv"/bin/python*; do
    rm "$name"
    printf '#!/bin/sh\\n__PYVENV_LAUNCHER__=%s exec {PORTABLE_BIN}/python3 "$@"\\n' "$name" > "$name"
    chmod 755 "$name"
  done
  "$venv/bin/python" -m ensurepip --default-pip
elif pip=$("$python" -c 'import pip; print(*pip.__path__)' 2>/dev/null); then  # As Debian packages it.
  "$python" -m venv --without-pip $3 "$venv"
  cp -RL "$pip" "$venv"/lib/*/site-packages
  for name in "$venv/bin/pip" "$venv/bin/pip3"; do
    printf '#!%s\\nimport runpy; runpy.run_module("pip", None, "__main__")\\n' "$venv/bin/python" > "$name"
    chmod 755 "$name"
  done
else
  "$python" -m venv $3 "$venv"
fi
for site in "$venv"/lib/*/site-packages; do
  printf %s "$START_UP" > "$site/_siftloop.py"
  echo 'import _siftloop' > "$site/zz_siftloop.pth"
done
"""
# A launcher steps off the PATH, so that what the agent starts finds the task's programs and not its own.
_LAUNCHER = """\
#!/bin/sh
here=${{0%/*}}
case :$PATH: in *:"$here":*) PATH=${{PATH%%"$here":*}}${{PATH#*"$here":}} ;; esac
exec {command} "$@"
"""
_PYTHON = '"$here/../venv/bin/python"'
RECIPE = _MAKE + _START_UP + _LAUNCHER


async def make_venv(
    installer: Installer, place: str, start_up: str, in_own_image: bool, with_pip: bool = True
) -> None:
    """Make `venv` in the box's folder `place`. Each Python that it starts first runs `start_up`.

    An image that all trials share is `in_own_image`: its Python is used, and its packages stay visible.
    """
    base = ["python3", "--system-site-packages"] if in_own_image else [f"{PORTABLE_BIN}/python3", ""]
    base[1] += "" if with_pip else " --without-pip"
    command = ["sh", "-c", _MAKE, "sh", installer.box.path(place), *base]
    if not (made := await installer.box.exec(command, env={"START_UP": start_up}, timeout_s=600)).ok:
        raise SandboxError(f"Cannot make a virtual environment. Is python3-venv installed? {complaint(made)}")


def pip(command: str, arguments: Sequence[str], python: str = "python") -> list[str]:
    return [python, "-m", "pip", command, "--quiet", *arguments]


async def install_packages(site: InstallSite, needs: Needs) -> Path:
    """A folder to mount at `PLACE`, with a virtual environment that holds what `needs` can have alone."""

    async def build(folder: Path) -> None:
        asking = {**needs.files, PROJECT: File(json.dumps(needs.arguments).encode())}
        async with site.installer((Mount(folder, PLACE, "write"),), asking) as installer:
            await make_venv(installer, PLACE, _START_UP, site.in_own_image and site.sandbox.has_images)
            await installer.box.put(installer.box.workdir, needs.files)
            for arguments in needs.arguments:
                await installer.run(pip("install", arguments, f"{installer.box.path(PLACE)}/venv/bin/python"))
            await _add_launchers(installer.box, needs, folder)

    asked = repr([needs.arguments, sorted(needs.files.items()), needs.project])
    return await site.store.built_once(f"agents/python/{digest(site.toolchain, RECIPE, asked)}", build)


async def for_grader(sandbox: Sandbox, requirements: Sequence[str]) -> tuple[tuple[Mount, ...], str]:
    """The mounts and the interpreter that have a grader's own packages, which no agent's list can change."""
    if not requirements:
        return (), "python3"
    needs = needs_of({REQUIREMENTS: File("\n".join(requirements).encode())})
    folder = await install_packages(InstallSite(sandbox, await toolchain_of(sandbox)), needs)
    return (Mount(folder, PLACE),), f"{PLACE}/venv/bin/python"


async def _add_launchers(box: Box, needs: Needs, folder: Path) -> None:
    site = next(folder.glob("venv/lib/*/site-packages")).relative_to(folder)
    programs = await box.get(f"{PLACE}/venv/bin")
    commands = dict.fromkeys(("python", "python3", site.parent.name), _PYTHON)
    for name, (data, is_executable) in programs.items():
        if is_executable and re.fullmatch(r"[\w.-]+", name):
            is_python = data.startswith(b"#!") and b"venv/bin/python" in data[:1000]
            commands.setdefault(name, f'{_PYTHON if is_python else ""} "$here/../venv/bin/{name}"')
    files: Files = {}
    if project := needs.project:  # Never installed, so that the patched code is what runs.
        metadata = f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n"
        files[f"{site}/{project['name']}-0.dist-info/METADATA"] = File(metadata.encode())
        for name, target in project["scripts"].items():
            code = f"import pkgutil, sys\nsys.exit(pkgutil.resolve_name({target!r})())\n"
            files[f"venv/bin/{name}"] = File(f"#!{PLACE}/venv/bin/python\n{code}".encode(), True)
            commands[name] = f'{_PYTHON} "$here/../venv/bin/{name}"'
    for name, command in commands.items():
        files[f"launchers/{name}"] = File(_LAUNCHER.format(command=command).encode(), True)
    await box.put(PLACE, files)

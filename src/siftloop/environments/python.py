"""An agent's Python: what its files ask for, and a virtual environment that holds it."""

import posixpath
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import File, Files
from siftloop.environments.installer import Installer, SetupError
from siftloop.sandbox.portable import PORTABLE_BIN
from siftloop.sandbox.process import complaint

PLACE = "/agent-python"
SETUP_PREFIX = ".python-packages"
"""Where pip puts what `agent.setup` asks for, inside the agent's folder."""
REQUIREMENTS, PROJECT = "requirements.txt", "pyproject.toml"

_INCLUDED = re.compile(r"^\s*(?:-[rc]\s*|--(?:requirement|constraint)[ =]\s*)([^\s:]+)(?!\S)", re.MULTILINE)
_LOCAL = re.compile(
    r"""^\s*(-e|--editable|-f|--find-links)?[ =]*["']?(\.|[\w.-]+/|[^\s:]+\.(whl|tar\.gz|zip)\b)"""
    r"|^[^#\n]*\bfile:|^\s*(-f|--find-links)[ =]*[^\s:]+(?!\S)",
    re.MULTILINE,
)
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
  "$python" -m venv "$venv"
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


@dataclass(slots=True)
class Needs:
    arguments: list[list[str]] = field(default_factory=list)
    """For `pip install`, once each, with only `files` at hand."""
    files: Files = field(default_factory=dict)
    with_source: list[list[str]] = field(default_factory=list)
    """The same, for those that need the whole folder, such as a package that lies in it."""
    project: dict[str, Any] = field(default_factory=dict)
    """The agent's own name, version and scripts."""

    def __bool__(self) -> bool:
        return bool(self.arguments or self.with_source or self.project.get("scripts"))


def needs_of(source: Files) -> Needs:
    needs = Needs()
    lists, waiting = dict[str, str](), [REQUIREMENTS]
    for name in waiting:
        if name in source and name not in lists:
            lists[name] = text = source[name].data.decode("utf-8-sig", errors="replace")
            folder = posixpath.dirname(name)
            waiting += (posixpath.normpath(posixpath.join(folder, path)) for path in _INCLUDED.findall(text))
    if any(map(_LOCAL.search, lists.values())):
        needs.with_source.append(["--requirement", REQUIREMENTS])
    elif re.search(r"^\s*[^#\s]", lists.get(REQUIREMENTS, ""), re.MULTILINE):
        needs.arguments.append(["--requirement", REQUIREMENTS])
        needs.files = {name: source[name] for name in lists}
    try:
        _add_project(needs, tomllib.loads(source.get(PROJECT, File(b"")).data.decode("utf-8-sig")))
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"Its {PROJECT} cannot be read: {error}.") from error
    return needs


def _add_project(needs: Needs, toml: dict[str, Any]) -> None:
    project = toml.get("project", {})
    wanted = [entry.strip() for entry in [] + project.get("dependencies", [])]  # noqa: RUF005 (refuses a string)
    is_poetry = "dependencies" in toml.get("tool", {}).get("poetry", {}) and not wanted
    if is_poetry or "dependencies" in project.get("dynamic", ()) or "file:" in " ".join(wanted):
        needs.with_source.append(["--editable", "."])
        return
    if wanted:
        needs.arguments.append(["--", *sorted(wanted)])
    scripts = {name: target.strip() for name, target in project.get("scripts", {}).items()}
    for name, target in scripts.items():
        if not (re.fullmatch(r"\w[\w.-]*", name) and re.fullmatch(r"[\w.]+:[\w.]+", target)):
            raise ValueError(f"the script {name!r} must be written as name = 'module:function'")
    if name := re.sub(r"\W+", "_", project.get("name", "")):
        needs.project = {"name": name, "version": str(project.get("version", "0")), "scripts": scripts}


async def make_environment(installer: Installer, needs: Needs, folder: Path, in_own_image: bool) -> None:
    """Fill `folder`, which the box has at `PLACE`. `in_own_image` is for an image that all trials share."""
    box, place = installer.box, installer.box.path(PLACE)
    base = ["python3", "--system-site-packages"] if in_own_image else [f"{PORTABLE_BIN}/python3"]
    made = await box.exec(["sh", "-c", _MAKE, "sh", place, *base], env={"START_UP": _START_UP}, timeout_s=600)
    if not made.ok:
        raise SandboxError(f"Cannot make a virtual environment. Is python3-venv installed? {complaint(made)}")
    site = next(folder.glob("venv/lib/*/site-packages")).relative_to(folder)
    await box.put(box.workdir, needs.files)
    for arguments in needs.arguments:
        await installer.run([f"{place}/venv/bin/python", "-m", "pip", "install", "--quiet", *arguments])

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

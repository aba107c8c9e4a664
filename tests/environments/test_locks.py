"""Lock files in the layouts that uv and Poetry write."""

import hashlib

import pytest
from packaging.requirements import Requirement

from siftloop import InputError, evaluate
from siftloop.core.sandbox import File
from siftloop.environments.installer import SetupError
from siftloop.environments.locks import workspace_pins
from siftloop.environments.requirements import needs_of
from tests.support.project import make_project, write

PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["web[socks]", "args"]\n'
POETRY = """
[tool.poetry]
name = "mine"
version = "1"
dependencies = { python = "^3.9", Web = { version = "^2", extras = ["socks"] }, args = "*" }
"""
INDEX = 'source = { registry = "https://index.invalid/simple" }'
UV = f"""
version = 1
[[package]]
name = "args"
version = "1"
{INDEX}
[[package]]
name = "args"
version = "2"
{INDEX}
dependencies = [{{ name = "colour", marker = "sys_platform == 'win32'" }}, {{ name = "web" }}]
[[package]]
name = "colour"
version = "1"
{INDEX}
[[package]]
name = "linter"
version = "1"
{INDEX}
[[package]]
name = "mine"
version = "1"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "args", version = "1", {INDEX}, marker = "python_full_version < '3.10'" }},
    {{ name = "args", version = "2", {INDEX}, marker = "python_full_version >= '3.10'" }},
    {{ name = "web", extra = ["socks"] }},
]
dev-dependencies.dev = [{{ name = "linter" }}]
[[package]]
name = "socks"
version = "3"
source = {{ git = "https://git.invalid/socks?subdirectory=lib&rev=main#abc" }}
dependencies = [{{ name = "web" }}]
[[package]]
name = "web"
version = "2.1"
{INDEX}
wheels = [{{ url = "https://index.invalid/web.whl", hash = "sha256:00" }}]
optional-dependencies = {{ socks = [{{ name = "socks" }}], other = [{{ name = "linter" }}] }}
"""
POETRY_1 = """
[[package]]
name = "args"
version = "2"
dependencies.colour = { version = "*", markers = 'platform_system == "Windows"' }
[[package]]
name = "colour"
version = "1"
# colour
[[package]]
name = "linter"
version = "1"
# linter
[[package]]
name = "socks"
version = "3"
source = { type = "git", url = "https://git.invalid/socks", resolved_reference = "abc", subdirectory = "lib" }
[[package]]
name = "web"
version = "2.1"
files = [{ file = "web.whl", hash = "sha256:00" }]
dependencies.Socks = { version = ">=1", optional = true, markers = 'extra == "socks"' }
dependencies.linter = { version = "*", optional = true }
extras = { socks = ["Socks (>=1)"], other = ["linter"] }
"""
POETRY_2 = (
    POETRY_1.replace("[[package]]", '[[package]]\ngroups = ["main"]')
    .replace('["main"]\nname = "linter"', '["dev"]\nname = "linter"')
    .replace("# colour", """markers = { main = 'platform_system == "Windows"' }""")
)
PYLOCK = """
lock-version = "1.0"
default-groups = ["default"]
packages = [
    { name = "args", version = "1", marker = "python_full_version < '3.10'" },
    { name = "args", version = "2", marker = "python_version > '3.9' and 'default' in dependency_groups" },
    { name = "colour", version = "1", marker = "sys_platform == 'win32'" },
    { name = "linter", version = "1", marker = "'dev' in dependency_groups or 'other' in extras" },
    { name = "mine", directory = { path = ".", editable = true } },
    { name = "socks", vcs = { url = "https://git.invalid/socks", commit-id = "abc", subdirectory = "lib" } },
    { name = "web", version = "2.1", wheels = [{ name = "web.whl", hashes.sha256 = "00" }] },
]
"""


def needs(files):
    return needs_of({name: File(text.encode()) for name, text in files.items()})


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"]
)
@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PROJECT, "uv.lock": UV},
        {"pyproject.toml": POETRY, "poetry.lock": POETRY_1, "uv.lock": "left over"},
        {"pyproject.toml": PROJECT, "poetry.lock": POETRY_2},
        {"pylock.toml": PYLOCK},
    ],
    ids=["uv", "poetry 1", "poetry 2", "pylock"],
)
def test_only_what_runs_here_is_installed(files, saved):
    found = needs({name: saved(text) for name, text in files.items()})
    assert not found.with_source and all(each[0] == "--no-deps" for each in found.arguments)
    lines = [line for file in found.files.values() for line in file.data.decode().splitlines()]
    wanted = [Requirement(line.partition(" --hash")[0]) for line in lines]
    here = {
        each.name: each.url or str(each.specifier)
        for each in wanted
        if not each.marker or each.marker.evaluate()
    }
    assert here == {
        "args": "==2",
        "web": "==2.1",
        "socks": "git+https://git.invalid/socks@abc#subdirectory=lib",
    }
    assert "web==2.1 --hash=sha256:00" in lines


def test_a_dependency_that_changed_after_locking_is_installed_on_top():
    project = PROJECT.replace('"args"', '"args>2", "new"')
    assert needs({"pyproject.toml": project, "uv.lock": UV}).arguments[-1] == ["--", "args>2", "new"]


def test_a_local_package_and_a_named_index_are_followed():
    lock = UV.replace(
        'git = "https://git.invalid/socks?subdirectory=lib&rev=main#abc"', 'editable = "libs/socks"'
    )
    project = PROJECT + '[[tool.uv.index]]\nurl = "https://index.invalid/simple/"'
    found = needs({"pyproject.toml": project, "uv.lock": lock})
    assert found.with_source == [["--no-deps", "--editable", "./libs/socks"]]
    assert all(
        b"--extra-index-url https://index.invalid/simple" in file.data for file in found.files.values()
    )


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "", "package = 1", UV.replace('"2.1"', '"2 --pre"')])
def test_a_broken_lock_is_named_and_never_ignored(text):
    with pytest.raises(SetupError, match=r"uv\.lock cannot be used.*Lock the project again"):
        needs({"pyproject.toml": PROJECT, "uv.lock": text})


@pytest.mark.heavy
async def test_the_locked_release_runs_and_its_hash_is_checked(bench, index, fresh_cache):
    right = hashlib.sha256(index.wheels["greeter-1-py3-none-any.whl"]).hexdigest()
    lock = (
        '[[package]]\nname = "greeter"\nversion = "1"\ngroups = ["main"]\nfiles = [{{ hash = "sha256:{}" }}]'
    )
    project = {"pyproject.toml": '[tool.poetry]\nname = "mine"\ndependencies.greeter = "*"'}
    async with bench() as run:
        assert await run(project | {"poetry.lock": lock.format(right)}, "greet") == ["greeter", "1"]
        with pytest.raises(SetupError, match="DO NOT MATCH THE HASHES"):
            await run(project | {"poetry.lock": lock.format("0" * 64)})


WORKSPACE = UV.replace('virtual = "."', 'editable = "agent"') + '[manifest]\nmembers = ["mine"]\n'


def test_a_workspaces_member_gets_its_versions_unless_it_has_asked_for_others(tmp_path):
    write(tmp_path, {"uv.lock": WORKSPACE, "agent/pyproject.toml": PROJECT, "other/pyproject.toml": PROJECT})
    pins = workspace_pins(tmp_path / "agent")
    assert "web==2.1" in pins and not any("linter" in pin for pin in pins)
    assert workspace_pins(tmp_path / "other") == []
    found = needs_of({"pyproject.toml": File(PROJECT.replace('"args"', '"args>2"').encode())}, pins)
    [[flag, name, *_]] = found.arguments
    assert flag == "--constraint" and b"web==2.1" in found.files[name].data
    assert b"args==" not in found.files[name].data


def test_a_member_that_needs_another_is_told_to_take_the_whole_workspace(tmp_path):
    lock = WORKSPACE.replace(
        'git = "https://git.invalid/socks?subdirectory=lib&rev=main#abc"', 'editable = "socks"'
    )
    write(tmp_path, {"uv.lock": lock, "agent/pyproject.toml": PROJECT})
    with pytest.raises(InputError, match="needs socks from"):
        workspace_pins(tmp_path / "agent")
    whole = needs({"pyproject.toml": "[tool.uv.workspace]", "uv.lock": lock})
    assert [each[-1] for each in whole.with_source] == ["./agent", "./socks"]


@pytest.mark.heavy
def test_a_workspaces_release_is_the_one_that_runs(tmp_path, index, fresh_cache):
    lock = f"""
    [[package]]
    name = "greeter"
    version = "1"
    {INDEX}
    [[package]]
    name = "mine"
    source = {{ virtual = "agent" }}
    dependencies = [{{ name = "greeter" }}]
    """
    files = {"uv.lock": lock, "agent/pyproject.toml": '[project]\nname = "mine"\ndependencies = ["greeter"]'}
    files["tasks.csv"] = "input,expected\nx,greeter 1\n"
    config = make_project(tmp_path, files=files, agent={"command": ["greet"]})
    assert (evaluate(config).score, evaluate(config, overrides=["agent.pins=[]"]).score) == (1, 0)

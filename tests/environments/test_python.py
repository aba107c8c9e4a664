import pytest

from siftloop.api.evaluate import evaluate
from siftloop.core.cache import cache_folder
from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import BoxSpec, File, Mount
from siftloop.environments.installer import SetupError
from siftloop.environments.requirements import needs_of
from tests.support.package_index import wheel
from tests.support.podman import podman  # noqa: F401
from tests.support.project import make_project, write

SHOW = "python3 -c 'import greeter; print(greeter.VERSION)'"
STARTS_PYTHON = """python -c 'import subprocess, sys
subprocess.run([sys.executable, "-c", "import greeter; print(greeter.VERSION)"], check=True)
subprocess.run("python3 -c \\"import greeter; print(greeter.VERSION)\\" || echo none", shell=True)'"""


async def test_requirements_are_installed_once_and_leave_a_tasks_python_alone(bench, index, tmp_path):
    write(tmp_path, {"tools/python3": "#!/bin/sh\necho tasks-own\n"})
    (tmp_path / "tools/python3").chmod(0o755)
    task = BoxSpec(mounts=(Mount(tmp_path / "tools", "/tools"),), env={"PATH": "/tools:$PATH"})
    files = {"requirements.txt": "-r more/base.txt\n", "more/base.txt": "greeter==1\n", "prompt.md": "One."}
    async with bench() as run:
        assert await run(files, f"{SHOW}; greet; {STARTS_PYTHON}") == ["1", "greeter", "1", "1", "1"]
        child = files | {"prompt.md": "Two.", "new.py": ""}
        assert await run(child, STARTS_PYTHON, task) == ["1", "tasks-own"]
        spoil = (
            "echo 'VERSION = 9' | tee /agent-python/venv/lib/*/site-packages/greeter.py >/dev/null || true"
        )
        assert await run(files, f"{spoil}; {SHOW}") == ["1"]
    assert index.downloads == ["greeter-1-py3-none-any.whl"]


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
async def test_a_projects_own_script_runs_the_childs_code(bench, index, fresh_cache, kind):
    project = (
        '[project]\nname = "mine"\nversion = "3"\ndependencies = ["greeter"]\nscripts.go = "mine:main"\n'
    )
    code = (
        "import greeter, importlib.metadata as m\ndef main(): print({!r}, greeter.VERSION, m.version('mine'))"
    )
    async with bench({"kind": kind}) as run:
        for word in ("parent", "child"):
            files = {"pyproject.toml": project, "src/mine.py": code.format(word)}
            assert await run(files, "go; greet") == [word, "2", "3", "greeter", "2"]
    assert len(index.downloads) == 1


@pytest.mark.heavy
async def test_blame_and_recovery(bench, company_index, fresh_cache, monkeypatch):
    index = company_index
    async with bench() as run:
        with pytest.raises(SetupError, match="No matching distribution found for greeter==7") as caught:
            await run({"requirements.txt": "greeter==7"})
        assert "4711" not in str(caught.value)
        index.status = 503
        with pytest.raises(SandboxError, match=f"index at {index.host} does not answer"):
            await run({"requirements.txt": "greeter==1"})
        index.status = 200
        assert await run({"requirements.txt": "greeter==1"}, SHOW) == ["1"]


@pytest.mark.heavy
def test_an_agent_installs_at_work_from_the_users_index(company_index, tmp_path, monkeypatch):
    company_index.login = None
    monkeypatch.setenv("PIP_INDEX_URL", company_index.env["PIP_INDEX_URL"])
    agent = {"command": ["sh", "-c", f"python3 -m pip install -q greeter && {SHOW}"]}
    files = {"agent/requirements.txt": "pip"}
    config = make_project(
        tmp_path, rows=1, agent=agent, sandbox={"allow_hosts": [company_index.host]}, files=files
    )
    assert evaluate(config).score == 1


@pytest.mark.heavy
async def test_a_wheel_in_the_folder_and_pip_in_setup(bench, index, fresh_cache):
    name, data = wheel("local", 1, "WORD = 'vendored'")
    files = {"requirements.txt": f"./vendor/{name}\n", f"vendor/{name}": data}
    async with bench(setup=["pip", "install", "greeter==1"]) as run:
        script = f"python3 -c 'import local; print(local.WORD)'; {SHOW}; greet"
        assert await run(files, script) == ["vendored", "1", "greeter", "1"]


@pytest.mark.heavy
@pytest.mark.parametrize("whose", ["task", "user"])
async def test_in_an_image_with_no_python(bench, index, fresh_cache, podman, whose):  # noqa: F811
    settings = {"kind": "podman", **({"image": podman.image} if whose == "user" else {})}
    task = BoxSpec(image=podman.image if whose == "task" else None)
    async with bench(settings, setup=["sh", "-c", "greet > made.txt"]) as run:
        files = {"requirements.txt": "greeter==2", "prompt.md": "One."}
        said = await run(files, f"cat /agent/made.txt; {STARTS_PYTHON}", task)
        assert said == ["greeter", "2", "2", "none" if whose == "task" else "2"]
        await run(files | {"prompt.md": "Two."}, task=task)
    assert len(list(cache_folder().glob("agents/builds/*/*.done"))) == 1


@pytest.mark.parametrize(
    ("files", "alone", "with_source"),
    [
        ({"requirements.txt": "# nothing yet\n\n", "pyproject.toml": "[tool.ruff]\n"}, 0, 0),
        (
            {"requirements.txt": "\ufeffa==1.0 \\\r\n  --hash=sha256:00\r\nb @ git+https://b.example/b\r\n"},
            1,
            0,
        ),
        ({"requirements.txt": "a\n", "pyproject.toml": "project.dependencies = ['b']"}, 2, 0),
        ({"requirements.txt": "-r requirements.txt\n-e .\n"}, 0, 1),
        ({"requirements.txt": "-c lists/a.txt", "lists/a.txt": "--find-links wheels"}, 0, 1),
        ({"pyproject.toml": "[tool.poetry.dependencies]\na = '^1'"}, 0, 1),
        ({"pyproject.toml": "project.dynamic = ['dependencies']"}, 0, 1),
    ],
)
def test_only_what_needs_the_source_gets_it(files, alone, with_source):
    needs = needs_of({name: File(text.encode()) for name, text in files.items()})
    assert (len(needs.arguments), len(needs.with_source)) == (alone, with_source)


@pytest.mark.parametrize("text", ["[project", "project.dependencies = 'a'", "project.scripts.'../x' = 'a:b'"])
def test_a_broken_pyproject_is_the_candidates_fault(text):
    with pytest.raises(SetupError, match=r"pyproject\.toml cannot be read"):
        needs_of({"pyproject.toml": File(text.encode())})


@pytest.mark.heavy
async def test_a_child_gets_its_parents_bytecode_for_the_modules_that_it_left_alone(
    bench, index, fresh_cache
):
    parent = {"requirements.txt": "greeter", "lib/big.py": "x = 1\n" * 10_000, "lib/small.py": "x = 1"}
    script = "cd /agent; ls lib/__pycache__ | cut -d. -f1"
    script += "; python -Bc 'from lib import big, small; print(big.x, small.x)'"
    async with bench() as run:
        assert await run(parent, script) == ["big", "small", "1", "1"]
        assert await run(parent | {"lib/small.py": "x = 2"}, script) == ["big", "1", "2"]
        assert await run(parent | {"lib/big.py": "x = 3\n" * 10_000}, script) == ["big", "small", "3", "1"]

"""The real pip, against an index that the test serves."""

import io
import zipfile

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from siftloop.core.sandbox import File
from siftloop.tasks.repository.dependencies import install

PYPROJECT = b"""
[project]
name = "calc"
dependencies = ["needed"]
optional-dependencies = { docs = ["absent"], extra = ["optional"] }

[dependency-groups]
test = [{ include-group = "base" }]
base = ["calc[extra]"]
dev = ["absent"]
"""
REQUIRES = {"needed": "Requires-Dist: calc\n", "optional": "", "listed": "", "calc": ""}


async def listing(request):
    name = request.match_info["name"]
    link = f'<a href="/wheels/{name}-1-py3-none-any.whl">wheel</a>'
    return web.Response(text=link if name in REQUIRES else "", content_type="text/html")


async def wheel(request):
    name, data = request.match_info["file"].partition("-")[0], io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        facts = f"{name}-1.dist-info"
        archive.writestr(f"{name}.py", "")
        archive.writestr(
            f"{facts}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{REQUIRES[name]}"
        )
        archive.writestr(f"{facts}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{facts}/RECORD", "")
    return web.Response(body=data.getvalue())


@pytest.mark.heavy
async def test_declared_packages_are_installed_once_and_never_the_project_itself(
    sandbox, tmp_path, monkeypatch
):
    app = web.Application()
    app.add_routes([web.get("/simple/{name}/", listing), web.get("/wheels/{file}", wheel)])
    manifests = {"pyproject.toml": File(PYPROJECT), "requirements-test.txt": File(b"-e .[extra]\nlisted\n")}
    async with TestServer(app) as index:
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {index.make_url('/simple')}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.delenv("PIP_INDEX_URL", raising=False)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
        installed = await install(manifests, "python -m unittest", None, sandbox, str(tmp_path))
    assert installed.names("venv/lib/*/site-packages/[a-z]*.py") == {"needed.py", "optional.py", "listed.py"}
    assert await install(manifests, "python -m unittest", None, sandbox, str(tmp_path)) == installed
    async with sandbox.open(installed.spec()) as box:
        await box.put(box.workdir, {"src/calc.py": File(b"print('the checkout')")})
        done = await box.exec(["python", "-c", "import needed, calc"], timeout_s=60)
    assert done.stdout == b"the checkout\n"

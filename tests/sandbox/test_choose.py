import pytest

from siftloop.core.config import SandboxConfig
from siftloop.core.errors import InputError
from siftloop.core.sandbox import BoxSpec
from siftloop.environments.installer import open_installer
from siftloop.sandbox.choose import open_sandbox
from tests.support.package_index import serve_index


async def kind_of(needs_images=False, folder=None, **settings):
    async with open_sandbox(SandboxConfig(**settings), needs_images=needs_images, folder=folder) as sandbox:
        return sandbox.kind


async def test_auto_is_bubblewrap():
    assert await kind_of() == "bubblewrap"


@pytest.mark.parametrize("wish", [{"needs_images": True}, {"image": "debian"}])
async def test_images_need_an_engine_and_nothing_stands_in(wish, tmp_path, monkeypatch):
    (docker := tmp_path / "docker").write_text("#!/bin/sh\necho 'Is the daemon running?' >&2; exit 1")
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"podman is not installed.*Is the daemon running"):
        await kind_of(**wish)
    for kind in ("bubblewrap", "none"):
        with pytest.raises(InputError, match="runs no images"):
            await kind_of(kind=kind, **wish)


async def test_a_misspelt_kind():
    with pytest.raises(InputError, match="Did you mean 'podman'"):
        await kind_of(kind="podmn")


async def test_an_unusable_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="TMPDIR"):
        await kind_of()


async def test_a_users_class(tmp_path):
    source = (
        "from siftloop.sandbox.unconfined import Unconfined\nclass Mine(Unconfined):\n    kind = 'mine'\n"
    )
    (tmp_path / "my_sandbox.py").write_text(source)
    assert await kind_of(kind="my_sandbox:Mine", folder=tmp_path) == "mine"


WRAPPER = """
from contextlib import asynccontextmanager
from siftloop import Section
from siftloop.sandbox.bubblewrap import Bubblewrap

class Plain:
    kind, has_images = "plain", False

    def __init__(self, config, handler, hidden):
        self.given = config, handler, hidden

    @asynccontextmanager
    async def open(self, spec):
        async with Bubblewrap(*self.given) as inner, inner.open(spec) as box:
            yield box

class Pooled(Plain):
    class Settings(Section):
        pool: str

    def __init__(self, config, handler, hidden, settings):
        self.kind = settings.pool
"""


async def test_a_users_class_has_settings_of_its_own(tmp_path):
    (tmp_path / "wrapper.py").write_text(WRAPPER)
    assert await kind_of(kind="wrapper:Pooled", folder=tmp_path, custom={"pool": "fast"}) == "fast"
    with pytest.raises(InputError, match=r"sandbox\.custom\.pol is not a known key"):
        await kind_of(kind="wrapper:Pooled", folder=tmp_path, custom={"pol": "fast"})
    with pytest.raises(InputError, match="this sandbox has no settings"):
        await kind_of(custom={"pool": "fast"})


async def test_an_installer_in_a_users_sandbox_reaches_the_allowed_hosts(tmp_path):
    (tmp_path / "wrapper.py").write_text(WRAPPER)
    with serve_index(("file", b"data")) as index:
        config = SandboxConfig(kind="wrapper:Plain", allow_hosts=[index.host])
        async with (
            open_sandbox(config, folder=tmp_path) as sandbox,
            open_installer(sandbox, BoxSpec(), {}) as installer,
        ):
            await installer.run(
                ["python3", "-ISc", f"import urllib.request as r; r.urlopen('http://{index.host}/file')"]
            )
    assert index.paths == ["/file"]

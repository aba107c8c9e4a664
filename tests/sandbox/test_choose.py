import pytest

from siftloop.core.config import SandboxConfig
from siftloop.core.errors import InputError
from siftloop.sandbox.choose import open_sandbox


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

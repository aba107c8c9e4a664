import asyncio
import uuid

import pytest

from siftloop.core.config import SandboxConfig
from siftloop.core.errors import InputError, SandboxError
from siftloop.core.sandbox import AGENT, OUT, BoxSpec, File, Mount
from siftloop.sandbox.container import Container
from siftloop.testing.boxes import python, sh

pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("kind", ["podman"])]


@pytest.fixture
def dockerfile(podman, tmp_path):
    """Writes a Dockerfile on the base image, and removes what was built from it afterwards."""
    label = f"siftloop-test={uuid.uuid4().hex}"

    def write(*lines):
        (path := tmp_path / "environment/Dockerfile").parent.mkdir(exist_ok=True)
        path.write_text("\n".join([f"FROM {podman.image}", f"LABEL {label}", *lines]))
        return path

    yield write
    if built := podman("images", "-q", f"--filter=label={label}").split():
        podman("rmi", "-f", *built)


async def test_an_images_settings_are_honoured_but_not_its_entrypoint(sandbox, dockerfile, tmp_path):
    path = dockerfile(
        "RUN useradd -m worker && mkdir /real && ln -s /real /app && echo there >/real/old",
        'ENV GREETING="hello you"\nVOLUME /data\nUSER worker\nWORKDIR /app\nENTRYPOINT ["false"]',
    )
    (agent := tmp_path / "an agent, really").mkdir()
    (agent / "main").write_text("")
    spec = BoxSpec((Mount(agent, AGENT, "scratch"),), workdir=None, dockerfile=path)
    async with sandbox.open(spec) as box:
        assert box.workdir == "/app"
        await box.put("/app", {"sub/new": File(b"")})
        script = (
            "echo $GREETING $(whoami) $HOME >/dev/stdout && touch sub/new sub/b /agent/main /agent/b /out/x"
        )
        result = await sh(box, script)
        assert (result.code, result.stdout) == (0, b"hello you worker /home/worker\n")
        assert set(await box.get("/app")) == {"old", "sub/new", "sub/b"}
        assert (await sh(box, "whoami | tee /data/f /opt/f", user="root")).stdout == b"root\n"
        result = await sh(box, "cat /data/f /opt/f; id -u; id -g", user="123:45", network="open")
        assert result.stdout == b"root\nroot\n123\n45\n"
        with pytest.raises(SandboxError, match="no user 'absent'"):
            await sh(box, "true", user="absent")


async def test_a_dockerfile_is_built_once_per_content(sandbox, dockerfile):
    path = dockerfile("COPY note /note", "RUN cat /proc/sys/kernel/random/uuid >>/note")

    async def note():
        async with sandbox.open(BoxSpec(dockerfile=path)) as box:
            return (await sh(box, "cat /note")).stdout

    path.with_name("note").write_text("one")
    first, second = await asyncio.gather(note(), note())
    path.with_name("note").write_text("two")
    assert first == second and first.startswith(b"one") and (await note()).startswith(b"two")
    dockerfile("RUN echo broken build >&2; false")
    with pytest.raises(SandboxError, match="broken build"):
        await note()


async def test_python_runs_in_an_image_without_one(sandbox):
    script = "import sqlite3, ssl, subprocess, sys; subprocess.run([sys.executable, '-c', 'print(6 * 7)'])"
    async with sandbox.open(BoxSpec()) as box:
        assert not (await sh(box, "ls /usr/bin/python3")).ok
        assert (await box.exec(["python3", "-c", script], timeout_s=60, user="nobody")).stdout == b"42\n"


async def test_python_can_come_from_an_image_as_on_macos(kind, podman, dockerfile, scratch):
    install = "apt-get update && apt-get install -y --no-install-recommends python3"
    path = dockerfile(f"RUN {install}")
    sandbox = Container(SandboxConfig(kind=kind, image=podman.image), None, ())
    sandbox.python_image = podman("build", "--quiet", path.parent).split()[-1]
    async with sandbox, sandbox.open(BoxSpec()) as box:
        assert (await python(box, "import ssl, sys; print(sys.prefix)")).stdout == b"/.siftloop\n"


async def test_root_inside_cannot_disturb_the_first_process(sandbox):
    async with sandbox.open(BoxSpec(cpus=0.5)) as box:
        limit = await sh(box, "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us")
        assert limit.stdout.split()[0] == b"50000"
        assert not (await sh(box, "echo junk >/proc/1/fd/1")).ok
        await sh(box, "for s in INT TERM STOP KILL; do kill -$s 1; done; echo kept >/out/f; rm /usr/bin/*sh")
        assert await box.get(OUT) == {"f": File(b"kept\n")}
        assert (await box.exec(["true"], timeout_s=60)).ok


async def test_a_container_that_dies_is_the_sandboxs_failure(sandbox, podman):
    async with sandbox.open(BoxSpec()) as box:
        podman("kill", podman("ps", "-q", f"--filter=label=SIFTLOOP_SANDBOX={sandbox.scratch.name}"))
        with pytest.raises(SandboxError, match="has stopped"):
            await sh(box, "true")


async def test_a_missing_image_is_bad_input(opener):
    with pytest.raises(InputError, match="no image localhost/absent"):
        async with opener(image="localhost/absent"):
            pass


async def test_memory_is_watched_where_the_engine_keeps_no_limit(sandbox):
    sandbox.engine.controllers = set()
    async with sandbox.open(BoxSpec(memory_mb=150)) as box:
        result = await python(box, "import time; held = b'x' * (300 << 20); time.sleep(30)")
    assert b"sandbox.memory_mb" in result.stderr

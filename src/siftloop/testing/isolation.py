"""What every isolating sandbox keeps out, and the limits that it keeps."""

import asyncio
import os
import socket
from pathlib import Path

import pytest

from siftloop.core.errors import InputError
from siftloop.core.sandbox import AGENT, OUT, BoxSpec, File, Mount, Sandbox
from siftloop.testing.boxes import CONNECT, SandboxFixtures, SandboxOpener, python, sh

SERVICE = """
import glob, os, socket, subprocess
server = socket.create_server(("127.0.0.1", 0))
with open("/out/port", "w") as port:
    port.write(str(server.getsockname()[1]))
connection, seen = server.accept()[0], False
print("A service keeps its output." * 9999, flush=True)
subprocess.run("umount -l /secret /logs/result; rmdir /secret; mv /logs/result /logs/moved", shell=True)
for user in (None, 65534):
    try:
        user and (os.setgid(user), os.setuid(user))
    except OSError:
        pass
    for root in ("", *glob.glob("/proc/*/root")):
        seen |= os.path.exists(f"{root}/secret/answer")
        subprocess.run(f"echo 1 >{root}/logs/result/forged", shell=True)
connection.recv(5)
connection.sendall(b"seen!" if seen else b"blind")
"""


class IsolationContract(SandboxFixtures):
    async def test_the_host_is_out_of_sight(
        self, opener: SandboxOpener, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
        (tmp_path / "answers").write_text("42")
        with (tmp_path / "answers").open() as inherited:
            os.set_inheritable(inherited.fileno(), True)
            async with opener() as sandbox, sandbox.open(BoxSpec()) as box:
                for path in (tmp_path, __file__):
                    assert not (await sh(box, 'ls "$1"', str(path))).ok
                seen = await sh(box, "cat /proc/*/environ /proc/*/cmdline", network="gateway")
                assert b"PATH=" in seen.stdout and b"sk-made-up" not in seen.stdout
                assert (await sh(box, "exec ls /proc/self/fd", network="gateway")).stdout == b"0\n1\n2\n3\n"

    async def test_read_mounts_stay_read_only(self, sandbox: Sandbox, tmp_path: Path) -> None:
        (tmp_path / "file").write_text("host")
        async with sandbox.open(BoxSpec((Mount(tmp_path, "/data"),))) as box:
            result = await sh(
                box, "mount -o remount,rw,bind /data; echo x >/data/file; touch /data/new; cat /data/*"
            )
        assert result.stdout == b"host"

    async def test_a_link_cannot_move_a_mount_point_onto_the_host(
        self, sandbox: Sandbox, tmp_path: Path
    ) -> None:
        for name in ("agent", "data", "host"):
            (tmp_path / name).mkdir()
        mounts = Mount(tmp_path / "agent", AGENT, "scratch"), Mount(tmp_path / "data", f"{AGENT}/a/data")
        async with sandbox.open(BoxSpec(mounts)) as box:
            for prefix in ("", "/oldroot"):
                await sh(box, 'cd /agent; rm -rf b; mv a b; ln -s "$1" a', f"{prefix}{tmp_path}/host")
                assert (await sh(box, "true")).ok
        assert list((tmp_path / "host").iterdir()) == []

    async def test_network_is_set_for_each_command(self, sandbox: Sandbox) -> None:
        server = await asyncio.start_server(
            lambda _, writer: writer.write(b"other"), "127.0.0.1", 0, family=socket.AF_INET
        )
        other = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        reached = []
        async with sandbox.open(BoxSpec()) as box:
            for network in ("none", "gateway", "open", "gateway", "none"):
                await sh(box, 'echo "$1" >>log', network, network=network)
                results = [
                    await python(box, CONNECT, address, network=network) for address in (box.gateway, other)
                ]
                reached.append(b"".join(result.stdout for result in results))
            assert (await sh(box, "cat log")).stdout == b"none\ngateway\nopen\ngateway\nnone\n"
        server.close()
        assert reached == [b"", b"HELLO\n", b"HELLO\nother\n", b"HELLO\n", b""]

    @pytest.mark.parametrize("tester", [None, "nobody"])
    async def test_a_service_lives_on_but_cannot_reach_a_renewed_folder(
        self, sandbox: Sandbox, tester: str | None
    ) -> None:
        if not getattr(sandbox, "keeps_services", False):
            pytest.skip("This sandbox keeps no services.")
        spec = BoxSpec(writable=("/secret", "/logs", "/logs/result"), keeps_services=True)
        async with sandbox.open(spec) as box:
            await box.put(OUT, {"service.py": File(SERVICE.encode())})
            start = "nohup python3 -S /out/service.py & until [ -s /out/port ]; do sleep 0.02; done; exit 3"
            assert (await sh(box, start, network="gateway")).code == 3
            assert (await sh(box, "sleep 60", timeout_s=0.1)).timed_out
            for folder in ("/secret", "/logs/result"):
                await box.clear(folder)
            await box.put("/secret", {"answer": File(b"42")})
            address = f"127.0.0.1:{(await box.get(OUT))['port'].data.decode()}"
            script = 'cat /secret/answer; python3 -Sc "$1" "$2"; echo 0 >/logs/result/own'
            assert (await sh(box, script, CONNECT, address, user=tester)).stdout == b"42blind\n"
            assert await box.get("/logs/result") == {"own": File(b"0\n")}

    async def test_read_only_shows_a_toolchain_but_never_the_tasks(
        self, opener: SandboxOpener, tmp_path: Path
    ) -> None:
        (tool := tmp_path / "tools/bin/greet").parent.mkdir(parents=True)
        tool.write_text("#!/bin/sh\necho hello")
        tool.chmod(0o755)
        (tasks := tmp_path / "tasks").mkdir()
        (tasks / "inner").mkdir()
        (tmp_path / "alias").symlink_to(tasks)
        async with opener([tasks], read_only=[tmp_path / "tools"]) as sandbox, sandbox.open(BoxSpec()) as box:
            assert (await box.exec(["greet"], timeout_s=60)).stdout == b"hello\n"
            assert not (await box.exec(["rm", str(tool)], timeout_s=60)).ok
        for entry in (
            tmp_path,
            tasks,
            tasks / "inner",
            tmp_path / "alias",
            tmp_path / "absent",
            "/",
            "~",
            "/proc",
        ):
            with pytest.raises(InputError, match=r"sandbox\.read_only"):
                async with opener([tasks], read_only=[entry]):
                    pass

    async def test_memory_limit_counts_all_processes_together(self, sandbox: Sandbox) -> None:
        hog = "import time; held = b'x' * (60 << 20); time.sleep({}); print('held')"
        async with sandbox.open(BoxSpec(memory_mb=150)) as box:
            assert (await python(box, hog.format(0))).ok
            assert not (await python(box, "b'x' * (300 << 20)")).ok
            three = await sh(box, 'for _ in 1 2 3; do python3 -Sc "$1" & done; wait', hog.format(2))
            assert three.stdout.count(b"held") < 3
            assert (await sh(box, "true")).ok

    async def test_process_limit(self, opener: SandboxOpener) -> None:
        script = """
import os, time
for count in range(100):
    try:
        os.posix_spawnp("sleep", ["sleep", "60"], os.environ)
    except OSError:
        raise SystemExit(print(count))
time.sleep(30)
"""
        async with opener(processes=30) as sandbox, sandbox.open(BoxSpec()) as box:
            result = await python(box, script)
            assert b"sandbox.processes" in result.stderr or 20 < int(result.stdout) <= 30
            assert (await sh(box, "true")).ok

    @pytest.mark.parametrize(
        "script",
        [
            "head -c 30000000 /dev/zero >one",
            "for n in 1 2 3 4 5 6; do head -c 5000000 /dev/zero >/tmp/$n; done; chmod 0 /tmp",
            'for n in 3 4 5 6 7 8; do eval "exec $n>f; rm f; head -c 5000000 /dev/zero >&$n"; done; sleep 50',
        ],
    )
    async def test_disk_limit(self, opener: SandboxOpener, script: str) -> None:
        async with opener(disk_mb=10) as sandbox, sandbox.open(BoxSpec()) as box:
            assert (await sh(box, "head -c 3000000 /dev/zero >small")).ok
            result = await sh(box, script)
        assert not result.ok and b"sandbox.disk_mb" in result.stderr

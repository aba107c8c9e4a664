"""What every sandbox does, isolating or not."""

import asyncio
import os
import socket
from pathlib import Path

import pytest

from siftloop.core.errors import SandboxError, TooLargeError
from siftloop.core.sandbox import AGENT, OUT, WORKSPACE, Box, BoxSpec, File, Mount, Sandbox
from siftloop.testing.boxes import CONNECT, SandboxFixtures, SandboxOpener, python, sh


class SandboxContract(SandboxFixtures):
    async def test_streams_and_status(self, box: Box) -> None:
        data = os.urandom(1 << 20)
        result = await sh(box, "cat; echo trouble >/dev/stderr; exit 3", stdin=data)
        assert (result.code, result.stdout, result.stderr, result.ok) == (3, data, b"trouble\n", False)
        assert (await sh(box, "true", stdin=data)).ok
        assert (await sh(box, "kill -9 $$")).code == 137
        words = ["a b", "$HOME", "'\"", "-n", "", "é\n"]
        assert (await box.exec(["printf", "%s|", *words], timeout_s=60)).stdout.decode() == "|".join(
            [*words, ""]
        )

    async def test_a_command_that_cannot_start_is_a_result(self, box: Box) -> None:
        assert (await box.exec(["no-such-program"], timeout_s=60)).code == 127
        assert (await box.exec(["echo", "x" * 3_000_000], timeout_s=60)).code == 126
        assert (await box.exec(["echo", "a\0b"], timeout_s=60)).code == 126
        assert (await sh(box, "true", env={"A": "b\0--bind\0/\0/host"})).code == 126

    async def test_environment_is_clean_and_layered(
        self, opener: SandboxOpener, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
        spec = BoxSpec(env={"A": "spec", "B": "spec", "PATH": "/one:$PATH"})
        async with opener() as sandbox, sandbox.open(spec) as box:
            lines = (await sh(box, "env", env={"B": "exec", "PATH": "/two:$PATH"})).stdout.decode()
        env = dict(line.split("=", 1) for line in lines.splitlines())
        assert (env["A"], env["B"]) == ("spec", "exec")
        assert env["PATH"].startswith("/two:/one:/")
        assert "sk-made-up" not in lines

    async def test_files_last_between_commands_and_not_between_boxes(self, sandbox: Sandbox) -> None:
        spec = BoxSpec(writable=("/logs/verifier", "/workspace/inner"))
        for _ in range(2):
            async with sandbox.open(spec) as box:
                places = [box.path(place) for place in (WORKSPACE, OUT, "/tmp", *spec.writable)]
                assert (
                    await sh(
                        box, 'for p in "$@" ~; do [ ! -e $p/f ] && echo 1 >$p/f || exit 1; done', *places
                    )
                ).ok
                assert (await sh(box, 'for p in "$@" ~; do cat $p/f; done', *places)).stdout == b"1\n" * 6
                assert await box.get("/logs/verifier") == {"f": File(b"1\n")}
                assert set(await box.get(WORKSPACE)) == {"f", "inner/f"}

    async def test_put_and_get(self, box: Box, tmp_path: Path) -> None:
        files = {
            "a/run": File(b"#!/bin/sh\necho ran", True),
            "-odd \n'é": File(b""),
            "big": File(os.urandom(5 << 20)),
        }
        await box.put(WORKSPACE, files)
        assert (await sh(box, "a/run")).stdout == b"ran\n"
        assert await box.get(WORKSPACE) == files
        assert await box.get(WORKSPACE, lambda path: path.startswith("a/")) == {"a/run": files["a/run"]}
        assert await box.get(f"{WORKSPACE}/absent") == {}

        (tmp_path / "empty").mkdir()
        (tmp_path / "file").write_text("text")
        (tmp_path / "link").symlink_to("file")
        os.utime(tmp_path / "file", (5, 5))
        await box.put(f"{WORKSPACE}/copy", tmp_path)
        assert (await sh(box, "cd copy/empty && cat ../link && stat -c %Y ../file")).stdout == b"text5\n"
        for path in ("../outside", "/absolute"):
            with pytest.raises(SandboxError):
                await box.put(WORKSPACE, {path: File(b"")})

    async def test_what_a_command_leaves_never_leads_outside(self, box: Box, tmp_path: Path) -> None:
        (secret := tmp_path / "secret").write_text("host")
        script = """ln -s "$1" folder; ln -s "$1/secret" file; mkfifo pipe; echo >"$(printf 'bad\\377')"
    mkdir -p shut/in was_folder/x; echo kept >shut/in/f; chmod 0 shut/in/f shut/in shut"""
        assert (await sh(box, script, str(tmp_path))).ok
        assert await box.get(WORKSPACE) == {"shut/in/f": File(b"kept\n")}
        assert await box.get(f"{WORKSPACE}/folder") == {}
        new = {name: File(b"new") for name in ("folder/secret", "file", "pipe", "was_folder", "shut/in/f")}
        await box.put(WORKSPACE, new)
        assert await box.get(WORKSPACE) == new
        assert (secret.read_text(), list(tmp_path.iterdir())) == ("host", [secret])

    async def test_huge_and_deep_leftovers_are_refused_and_removed(self, box: Box) -> None:
        assert (await sh(box, "truncate -s 5G sparse")).ok
        with pytest.raises(TooLargeError):
            await box.get(WORKSPACE)
        assert await box.get(WORKSPACE, lambda path: path != "sparse") == {}
        deep = (
            "import os, sys\nos.chdir(sys.argv[1])\nfor _ in range(1200): os.mkdir('deep'); os.chdir('deep')"
        )
        assert (await python(box, deep, box.path(OUT))).ok
        with pytest.raises(TooLargeError):
            await box.get(OUT)

    async def test_mounts(self, sandbox: Sandbox, tmp_path: Path) -> None:
        for name in ("agent/main", "agent/index.bin", "modules/lib", "cache/old", "index", "single"):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{name} ")
        mounts = (
            Mount(tmp_path / "index", f"{AGENT}/index.bin"),
            Mount(tmp_path / "agent", AGENT, "scratch"),
            Mount(tmp_path / "modules", f"{AGENT}/deep/node_modules"),
            Mount(tmp_path / "cache", "/cache", "write"),
            Mount(tmp_path / "single", "/single", "scratch"),
        )
        script = (
            "cd $1 && cat main index.bin deep/node_modules/lib $3 && ls && echo x | tee main new $3 >$2/built"
        )
        for _ in range(2):
            async with sandbox.open(BoxSpec(mounts)) as box:
                result = await sh(box, script, box.path(AGENT), box.path("/cache"), box.path("/single"))
                assert result.stdout == b"agent/main index modules/lib single deep\nindex.bin\nmain\n", result
                assert (await sh(box, "cat $1/main", box.path(AGENT))).stdout == b"x\n"
        assert sorted(path.name for path in (tmp_path / "agent").iterdir()) == ["index.bin", "main"]
        assert (tmp_path / "agent/main").read_text() == "agent/main "
        assert (tmp_path / "cache/built").read_text() == "x\n"
        with pytest.raises(SandboxError):
            async with sandbox.open(BoxSpec((Mount(tmp_path / "absent", "/absent"),))) as box:
                await sh(box, "true")

    async def test_mounts_inside_a_read_mount_and_inside_the_workspace(
        self, sandbox: Sandbox, tmp_path: Path
    ) -> None:
        (tmp_path / "home").mkdir()
        (file := tmp_path / "home/f").write_text("old")
        mounts = (
            Mount(tmp_path, "/kit"),
            Mount(file.parent, "/kit/home", "scratch"),
            Mount(file, "/workspace/data"),
        )
        async with sandbox.open(BoxSpec(mounts)) as box:
            assert (await sh(box, "printf new >>$1/f; cat $1/f data >both", box.path("/kit/home"))).ok
            assert await box.get(WORKSPACE) == {"both": File(b"oldnewold")}
        assert file.read_text() == "old"

    @pytest.mark.parametrize("ending", ["exit", "timeout", "cancel"])
    async def test_no_process_outlives_its_command(self, box: Box, ending: str) -> None:
        script = """trap '' TERM; beat='while :; do : >beat; sleep 0.01; done'
    (setsid sh -c "$beat" &); sh -c "$beat" & until [ -e beat ]; do sleep 0.01; done; echo began; $1"""
        command = sh(
            box, script, ":" if ending == "exit" else "wait", timeout_s=1 if ending == "timeout" else 60
        )
        if ending == "cancel":
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(command, 1)
        else:
            result = await command
            assert (result.stdout, result.timed_out) == (b"began\n", ending == "timeout")
        assert (await sh(box, "rm beat && sleep 0.1 && test ! -e beat")).ok

    async def test_excused_time_does_not_count(self, box: Box) -> None:
        async def long() -> float:
            return 60

        async def short() -> float:
            return 0.1

        assert (await sh(box, "sleep 0.3", timeout_s=0.05, excused_s=long)).ok
        assert (await sh(box, "sleep 60", timeout_s=0.05, excused_s=short)).timed_out

    async def test_output_keeps_its_two_ends(self, opener: SandboxOpener) -> None:
        async with opener(output_mb=0.01) as sandbox, sandbox.open(BoxSpec()) as box:
            result = await sh(box, "echo first; head -c 50000000 /dev/zero; echo last")
        assert result.ok and len(result.stdout) < 11_000
        assert result.stdout.startswith(b"first\n") and result.stdout.endswith(b"last\n")
        assert b"bytes of output were cut" in result.stdout

    async def test_gateway_from_several_boxes_at_once(self, sandbox: Sandbox) -> None:
        async def visit() -> bytes:
            async with sandbox.open(BoxSpec()) as box:
                return (await python(box, CONNECT, box.gateway, network="gateway")).stdout

        assert await asyncio.gather(*(visit() for _ in range(3))) == [b"HELLO\n"] * 3

    async def test_a_handler_stands_in_for_the_gateway_for_one_command(self, box: Box) -> None:
        async def other(connection: socket.socket) -> None:
            with connection:
                await asyncio.get_running_loop().sock_recv(connection, 5)
                connection.send(b"other")

        replies = [await python(box, CONNECT, box.gateway, network=network) for network in (other, "gateway")]
        assert [reply.stdout for reply in replies] == [b"other\n", b"HELLO\n"]

    async def test_gateway_carries_large_parallel_streams(self, box: Box) -> None:
        script = """
import socket, sys, threading
from concurrent.futures import ThreadPoolExecutor
def echo(letter):
    connection = socket.create_connection(("127.0.0.1", int(sys.argv[1].split(":")[1])))
    def send() -> None:
        connection.sendall(letter * 2_000_000)
        connection.shutdown(socket.SHUT_WR)
    threading.Thread(target=send).start()
    return connection.makefile("rb").read() == letter.upper() * 2_000_000
print(list(ThreadPoolExecutor(4).map(echo, [b"a", b"b", b"c", b"d"])))
"""
        assert (
            await python(box, script, box.gateway, network="gateway")
        ).stdout == b"[True, True, True, True]\n"

    async def test_clear_leaves_an_empty_folder_and_follows_no_link(self, sandbox: Sandbox) -> None:
        async with sandbox.open(BoxSpec()) as box:
            script = "mkdir -p kept full/shut && touch kept/a full/.b full/shut/c && chmod 0 full/shut"
            assert (await sh(box, f"{script} && ln -s ../kept full/link && ln -s kept link")).ok
            for folder in ("full", "link", "new"):
                await box.clear(folder)
            found = await sh(box, "find . -mindepth 1 | sort")
            assert found.stdout.split() == [b"./full", b"./kept", b"./kept/a", b"./link", b"./new"]
            assert (await sh(box, "test ! -L link")).ok

import base64
import re

import pytest

from siftloop.core.cache import cache_folder
from siftloop.core.config_file import parse_config
from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import BoxSpec, File
from siftloop.environments.cache import MOST_IDLE, EnvironmentCache
from siftloop.environments.installer import SetupError
from siftloop.sandbox.choose import open_sandbox
from tests.support.package_index import serve_index

pytestmark = pytest.mark.usefixtures("fresh_cache")
SETUP = ["sh", "setup.sh"]
COMPILE = "mkdir dist; cat src/* | tr a-z A-Z > dist/main; od -An -N8 -tx8 /dev/urandom > dist/stamp"
FETCH = """python3 -ISc 'import sys, urllib.request as r
print(r.urlopen(sys.argv[1]).status)' """


async def test_setup_runs_again_exactly_when_something_it_read_has_changed(bench):
    parent = {"setup.sh": COMPILE, "src/a": "one ", "prompt.md": "short"}
    show = "cd /agent; cat dist/stamp dist/main prompt.md"
    async with bench(setup=SETUP) as run:
        stamp, *rest = await run(parent, show)
        assert rest == ["ONE", "short"]
        assert await run(parent | {"prompt.md": "long"}, show) == [stamp, "ONE", "long"]
        assert (await run(parent | {"src/a": "two "}, show))[1:] == ["TWO", "short"]
        assert (await run(parent | {"src/b": "more "}, show))[1:] == ["ONE", "MORE", "short"]
        assert await run(parent, show) == [stamp, "ONE", "short"]


@pytest.mark.parametrize(
    "script",
    [
        "cp *.md copy",
        "ln *.md copy",
        "mv *.md copy",
        "dd if=$(echo *.md) of=copy iflag=noatime",
        "wc -c < $(echo *.md) | tr 0-9 a-j > copy",
        "stat -c %s *.md > copy",
        "echo $(( $(stat -c %s prompt.md) * 7 )) > copy",
        "echo $(( $(stat -c %s *.md) * 7 )) > copy",
        "find . -name '*.md' -size +4c > copy",
        "sh tools/outer.sh",
    ],
)
async def test_what_is_made_from_a_source_is_never_stale(bench, script):
    scripts = {"setup.sh": script, "tools/outer.sh": "sh tools/inner.sh"}
    scripts["tools/inner.sh"] = "du -b *.md | tr 0-9 a-j > copy"
    async with bench(setup=SETUP) as run:
        made = [await run(scripts | {"prompt.md": word}, "cat /agent/copy") for word in ("one", "three")]
    assert made[0] != made[1]


async def test_a_large_result_is_shared_and_cannot_be_changed(bench):
    files = {"setup.sh": "mkdir modules; cd modules; seq 300 | xargs touch"}
    async with bench(setup=SETUP) as run:
        for _ in range(2):
            assert await run(files, "ls /agent/modules | wc -l; rm /agent/modules/1 || true") == ["300"]


async def test_builds_share_the_files_that_they_have_in_common(bench):
    script = "mkdir modules; head -c 5000000 /dev/zero > modules/same; cp source modules/own"
    async with bench(setup=SETUP) as run:
        for word in ("one", "two", "three"):
            files = {"setup.sh": script, "source": word, f"{word}.new": ""}
            assert await run(files, "cd /agent/modules; wc -c < same; cat own") == ["5000000", word]
    sizes = {info.st_ino: info.st_size for info in (path.stat() for path in cache_folder().rglob("*"))}
    assert sum(sizes.values()) < 6_000_000


async def test_what_setup_locks_can_still_be_read_and_removed_by_an_ordinary_user(bench):
    async with bench(setup=SETUP) as run:
        files = {"setup.sh": "mkdir -p a/b; echo kept > a/b/c; chmod 0 a/b/c a/b; chmod 555 a"}
        assert await run(files, "cat /agent/a/b/c") == ["kept"]
    (tree,) = cache_folder().glob("agents/builds/*/*/tree")
    assert [(tree / name).stat().st_mode & 0o700 for name in ("a", "a/b", "a/b/c")] == [0o700, 0o700, 0o400]


async def test_setup_sees_no_host_file_key_or_login(bench, index, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-4711")
    (tmp_path / "private.txt").write_text("4711")
    look = f"env > seen; cat /tmp/npmrc {tmp_path}/private.txt >> seen; ln -s {tmp_path} link"
    async with bench(setup=SETUP, data=["private.txt"]) as run:
        seen = " ".join(await run({"setup.sh": look}, "cat /agent/seen /agent/link/private.txt || true"))
    assert "PIP_INDEX_URL=http://index-0.invalid/simple" in seen
    assert "4711" not in seen.replace(str(tmp_path), "")


async def test_a_loopback_service_is_out_of_reach_until_it_is_allowed(bench):
    with serve_index(("a-1.whl", b"a")) as service:
        through_proxy = f"{FETCH} http://{service.host}/a > status"
        async with bench(setup=SETUP) as run:
            with pytest.raises(SetupError, match=f'add "{service.host}" to sandbox.allow_hosts'):
                await run({"setup.sh": through_proxy})
            with pytest.raises(SetupError, match="Connection refused"):
                await run({"setup.sh": f"no_proxy='*' {through_proxy}"})
        assert not service.paths
        async with bench({"allow_hosts": [service.host]}, setup=SETUP) as run:
            assert await run({"setup.sh": through_proxy}, "cat /agent/status") == ["200"]


async def test_a_dead_host_is_the_worlds_fault_unless_the_candidate_chose_it(bench, monkeypatch):
    with serve_index() as gone:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{gone.host}/simple")
    async with bench(setup=SETUP) as run:
        with pytest.raises(SandboxError, match="does not answer"):
            await run({"setup.sh": f"{FETCH} $PIP_INDEX_URL"})
    monkeypatch.delenv("PIP_INDEX_URL")
    async with bench({"allow_hosts": [gone.host]}, setup=SETUP) as run:
        with pytest.raises(SetupError, match="502"):
            await run({"setup.sh": f"{FETCH} http://{gone.host}/a"})


async def test_the_proxy_logs_in_to_npms_registry_and_keeps_links_behind_itself(bench, tmp_path, monkeypatch):
    with serve_index(("a-1.whl", b"a"), login="team:secret") as registry:
        login = base64.b64encode(b"team:secret").decode()
        npmrc = (
            f'; ours\r\n@team:registry = "http://{registry.host}/"\r\n//{registry.host}/:_auth=${{LOGIN}}\r\n'
        )
        (tmp_path / "npmrc").write_text(npmrc, encoding="utf-8-sig")
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
        monkeypatch.setenv("LOGIN", login)
        read = FETCH.replace(".status", ".read().decode()")
        script = f"cp $NPM_CONFIG_USERCONFIG seen; {read} $(sed -n 's/@team:registry=//p' seen)a >> seen"
        async with bench(setup=SETUP) as run:
            seen = " ".join(await run({"setup.sh": script}, "cat /agent/seen"))
    assert re.search(r'href="http://index-\d\.invalid/a-1\.whl"', seen)
    assert login not in seen


async def test_children_leave_nothing_in_the_cache_and_a_bounded_amount_elsewhere(tmp_path):
    script = "mkdir modules; cat note > modules/own; head -c 5000000 /dev/urandom >> modules/own"
    settings = {"agent": {"path": ".", "command": ["true"], "setup": SETUP}, "tasks": {"path": "tasks.csv"}}
    config, scratch = parse_config(settings, tmp_path), tmp_path / "scratch"
    scratch.mkdir()

    async def read_commit(commit):
        return {"setup.sh": File(script.encode()), "note": File(commit.encode())}

    async def note_of(commit):
        async with cache.holding(commit):
            agent = await cache.get(commit, BoxSpec(), is_child=commit != "c0")
            async with sandbox.open(agent.added_to(BoxSpec())) as box:
                return (await box.exec(["head", "-c2", "/agent/modules/own"], timeout_s=60)).stdout.decode()

    def builds_in(folder):
        return len({path.stat().st_ino for path in folder.rglob("*") if path.stat().st_size > 5_000_000})

    async with open_sandbox(config.sandbox) as sandbox:
        cache = EnvironmentCache(config, sandbox, read_commit, scratch)
        async with cache.holding("c1"):
            commits = [f"c{number}" for number in (*range(9), 1, 2)]
            assert [await note_of(commit) for commit in commits] == commits
    assert (builds_in(cache_folder()), builds_in(scratch)) == (1, MOST_IDLE)

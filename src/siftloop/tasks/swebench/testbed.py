"""The repository inside a record's image: hiding its future, and moving patches in and out."""

import secrets

from siftloop.core.errors import GradingError, SandboxError, TooLargeError
from siftloop.core.sandbox import OUT, Box, BoxSpec, Exit, File, Sandbox
from siftloop.environments.web import Reach, exec_reaching
from siftloop.sandbox.process import complaint
from siftloop.tasks.swebench.classic import CONDA, TESTBED

ROOT = "0"
MAX_PATCH_MB = 10
TEST_TIMEOUT_S = 1800
_GIT_TIMEOUT_S = 900
_SHIMS = "/opt/siftloop/bin"
_START = "refs/siftloop/start"

# The official images add one commit of their own to the base.
_AT_BASE = f"""set -e
git config --global --add safe.directory {TESTBED}
base=$(git rev-parse --verify -q "$1^{{commit}}") || {{ echo "it lacks the commit $1" >&2; exit 1; }}
last=$(git log -1 --format='%P %s %ce')
[ "$(git rev-parse HEAD)" = "$base" ] || [[ ${{last,,}} = "$base "*swe*bench* ]] || git reset --hard "$base"
"""
# Deleting refs would leave the objects readable, so only what the past reaches is carried over.
_FORGET = """
head=$(git rev-parse HEAD)
tags=$(git for-each-ref --merged=HEAD --format='%(objectname) %(refname)' refs/tags)
mkdir -p .git/past/pack
printf '%s\\n' "$head" ${tags:+"$tags"} | cut -d' ' -f1 | git pack-objects -q --revs .git/past/pack/pack
find .git -mindepth 1 -maxdepth 1 ! -name past ! -name config ! -name shallow ! -name modules ! -name info \\
    -exec rm -rf {} +
rm -f .git/info/refs
mv .git/past .git/objects
mkdir -p .git/refs/heads
echo "$head" >.git/refs/heads/main
echo 'ref: refs/heads/main' >.git/HEAD
[ -z "$tags" ] || echo "$tags" >.git/packed-refs
git reset -q
"""
_SNAPSHOT = """
export GIT_INDEX_FILE=$(mktemp -u)
printf '%s\\n' '*.pyc' .pytest_cache >"$GIT_INDEX_FILE.ignore"
git read-tree {since}
git -c core.excludesFile="$GIT_INDEX_FILE.ignore" add --all --ignore-errors || true
tree=$(git write-tree)
rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.ignore"
"""
# An agent that is started as `python3` may not run on the project's own, if that is older than 3.8.
_OLD_PYTHON = f"""
if [ -x {CONDA}/bin/python3 ] && ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 8))'; then
    mkdir -p {_SHIMS} && ln -sf {CONDA}/bin/python3 {_SHIMS}/python3
fi
"""
_DIFF = f"""
echo "$2" >"$1.attributes"
git -c core.attributesFile="$1.attributes" diff-tree -p --binary --no-renames {_START} "$tree" >"$1"
"""
_APPLY = """
for apply in 'git apply' 'git apply --3way' 'git apply --reject' 'patch --batch --forward --fuzz=5 -p1 -i'; do
    [ -z "$tried" ] || { git checkout -- .; git clean -fd; }
    tried=yes
    $apply "$1" && exit
done
git apply --check --reverse "$1"
"""


def box_for(image: str, for_agent: bool = False) -> BoxSpec:
    env = {"PATH": f"{_SHIMS}:{CONDA}/envs/testbed/bin:$PATH"} if for_agent else {}
    return BoxSpec(workdir=TESTBED, image=image, env=env)


async def rewind(box: Box, commit: str, for_agent: bool = False) -> None:
    """For an agent, also drop every later commit and note the files that its patch starts from."""
    hide = f'{_FORGET}{_SNAPSHOT.format(since="HEAD")}git update-ref {_START} "$tree"{_OLD_PYTHON}'
    if not (done := await _bash(box, _AT_BASE + hide * for_agent, commit)).ok:
        raise SandboxError(f"The image's {TESTBED} cannot be used: {complaint(done)}")


async def take_patch(box: Box) -> str:
    """All that changed, committed or not. The agent can make this say anything, but it is only a patch."""
    script = f"set -e{_SNAPSHOT.format(since=_START)}{_DIFF}"
    for attributes in ("", "* -diff"):  # A predictions file holds text, so other bytes go in git's coding.
        name = secrets.token_hex(8)
        done = await _bash(box, script, f"{OUT}/{name}", attributes)
        if not (done.ok and (patch := (await box.get(OUT, name.__eq__)).get(name))):
            raise GradingError(f"No patch can be taken from {TESTBED}: {complaint(done)}")
        if len(patch.data) > MAX_PATCH_MB << 20:
            raise TooLargeError(f"The patch is past the limit of {MAX_PATCH_MB} MB.")
        try:
            return patch.data.decode()
        except UnicodeDecodeError:
            continue
    raise GradingError("The patch is not text.")


async def apply_patch(box: Box, patch: str) -> Exit:
    """By the same attempts, in the same order, as the official harness."""
    await box.put("/tmp", {"patch.diff": File(patch.encode())})
    return await _bash(box, _APPLY, "/tmp/patch.diff")


async def run_tests(box: Box, sandbox: Sandbox, script: str, reach: Reach) -> str | None:
    """The whole output, or None if the time ran out."""
    name = secrets.token_hex(8)
    await box.put("/tmp", {"eval.sh": File(script.encode())})
    done, _ = await exec_reaching(
        reach,
        box,
        sandbox,
        ["bash", "-c", f"bash /tmp/eval.sh >>{OUT}/{name} 2>&1"],  # A file has no output limit.
        env={"PIP_RETRIES": "0"} if reach == "none" else {},
        timeout_s=TEST_TIMEOUT_S,
        user=ROOT,
    )
    log = (await box.get(OUT, name.__eq__)).get(name, File(b""))
    return None if done.timed_out else log.data.decode(errors="replace")


async def _bash(box: Box, script: str, *arguments: str) -> Exit:
    return await box.exec(["bash", "-c", script, "bash", *arguments], timeout_s=_GIT_TIMEOUT_S, user=ROOT)

"""Running a task's tests on what the agent left."""

import posixpath
import re
import secrets
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from siftloop.core.errors import GradingError
from siftloop.core.sandbox import OUT, Box, Exit, Files, Sandbox
from siftloop.environments.web import Reach, exec_reaching
from siftloop.sandbox.files import is_below
from siftloop.tasks.harbor.folder import REWARDS, TESTS, HarborTask
from siftloop.tasks.harbor.manifest import Artifact, filled, user_name

REWARD_FILES = ("reward.json", "reward.txt")

_DOWNLOADS = re.compile(
    rb"^[^#\n]*?(\b(apt(-get)?|apk|dnf|yum|pip[\d.x]*|uv|conda|mamba|npm|pnpm|yarn|gem|cargo|go)\b[^\n#;|]*"
    rb" (install|add|update|sync|ci|get)\b|\b(uvx|npx|uv run|git clone https?:)"
    rb"|\b(curl|wget)\b.*https?://(?!localhost|127\.))",
    re.MULTILINE,
)
_STAGE = 'if [ -d "$1" ]; then echo folder; else cp -p -- "$1" "$2"; fi'
_RUN = f"chmod +x {TESTS}/test.sh 2>/dev/null; {TESTS}/test.sh 2>&1"


@dataclass(frozen=True, slots=True)
class Verifier:
    folder: HarborTask
    tests: Files
    setting: str
    """`tasks.network`."""
    among_services: bool = False

    def reach(self) -> Reach:
        """Raises `GradingError` where tests that download things would fail for want of it."""
        mode = self.folder.manifest.test_network
        scripts = (file.data for name, file in self.tests.items() if name.endswith(".sh"))
        downloads = any(_DOWNLOADS.search(line) for data in scripts for line in _short_lines(data))
        if mode == "no-network":
            return "none"
        if mode == "allowlist":
            if downloads or self.folder.manifest.verifier.network_mode:
                raise GradingError(
                    "Its tests ask for a list of allowed hosts, which siftloop cannot provide. Set "
                    'network_mode under [verifier] to "public" or "no-network".'
                )
            return "none"
        if self.setting == "none":
            if downloads or self.folder.manifest.verifier.network_mode:
                raise GradingError('Its tests need the network. Set tasks.network to "tests".')
            return "none"
        if self.setting == "open":
            return "open"
        return "web" if downloads or mode else "none"

    async def run(self, left: Box, sandbox: Sandbox) -> tuple[Exit, Files, set[str]]:
        """The tests' output, the reward files that they wrote, and the hosts that they could not reach."""
        manifest = self.folder.manifest
        for hook in manifest.verifier.collect:
            await left.exec(
                ["bash", "-c", hook.command], timeout_s=hook.timeout_sec, user=user_name(hook.user)
            )
        if not manifest.is_separate:
            return await self._run_in(left, sandbox)
        async with sandbox.open(self.folder.test_box()) as box:
            if self.folder.workspace and not self.folder.has_test_image:
                await box.put(box.workdir, self.folder.workspace)
            for artifact in manifest.handed_over:
                await _hand_over(artifact, left, box)
            return await self._run_in(box, sandbox)

    async def _run_in(self, box: Box, sandbox: Sandbox) -> tuple[Exit, Files, set[str]]:
        settings = self.folder.manifest.verifier
        await box.clear(REWARDS)
        if not self.folder.has_test_image:
            await box.clear(TESTS)
            await box.put(TESTS, self.tests)
        env = {} if self.folder.has_image or self.folder.has_test_image else _own_packages()
        done, unreached = await exec_reaching(
            self.reach(),
            box,
            sandbox,
            ["bash", "-c", _RUN],
            env=env | filled(settings.env),
            timeout_s=settings.timeout_sec,
            user=user_name(settings.user),
            among_services=self.among_services,
        )
        # The code under test could write a reward.json, which would outrank the tests' own reward.txt.
        named = [name for name in REWARD_FILES if any(name.encode() in f.data for f in self.tests.values())]
        return done, await box.get(REWARDS, (named or list(REWARD_FILES)).__contains__), unreached


def _own_packages() -> dict[str, str]:
    """Without an image, pip can install only for the user. The agent may have been at the usual place."""
    base = f"/tmp/{secrets.token_hex(8)}"
    return {"PYTHONUSERBASE": base, "PATH": f"{base}/bin:$PATH", "PIP_BREAK_SYSTEM_PACKAGES": "1"}


def _short_lines(script: bytes) -> list[bytes]:
    return [line[:500] for line in script.replace(b"\\\n", b" ").splitlines()]


async def _hand_over(artifact: Artifact, left: Box, box: Box) -> None:
    source, staged = posixpath.normpath(posixpath.join(left.workdir, artifact.source)), secrets.token_hex(8)
    if is_below(source, TESTS) or is_below(TESTS, source):
        return
    found = await left.exec(["sh", "-c", _STAGE, "sh", source, f"{OUT}/{staged}"], timeout_s=300, user="0")
    if found.stdout:
        excluded = GitIgnoreSpec.from_lines(artifact.exclude)
        await box.clear(source)
        await box.put(source, await left.get(source, lambda name: not excluded.match_file(name)))
    elif file := (await left.get(OUT, staged.__eq__)).get(staged):
        await box.put(posixpath.dirname(source), {posixpath.basename(source): file})

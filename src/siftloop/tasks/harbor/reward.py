"""What a run of the tests says: a score, and as much as the improver may learn of it."""

import builtins
import math
import re

import msgspec

from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Exit, Files
from siftloop.tasks.harbor.folder import REWARDS

_NAMES_SHOWN = 30
_FAILED = re.compile(r"^(?:(?:FAILED|ERROR) \S{0,300}::|(?:FAIL|ERROR|--- FAIL): )(\w+)", re.MULTILINE)
_RAISED = re.compile(r"^(?:E +)?(\w{1,40}Error)\b", re.MULTILINE)


def read_reward(done: Exit, written: Files, metric: str | None) -> float:
    """No error quotes the files or the output, since the improver may read it."""
    if done.timed_out:
        raise GradingError("Its tests ran past verifier.timeout_sec.")
    if not written:
        cause = ", as when a command is missing" if done.code == 127 else ""
        raise GradingError(
            f"Its tests wrote no reward.txt or reward.json in {REWARDS}. "
            f"test.sh exited with status {done.code}{cause}."
        )
    name = "reward.json" if "reward.json" in written else "reward.txt"
    try:
        text = written[name].data.decode("utf-8-sig")
        is_json = name == "reward.json"
        rewards = msgspec.json.decode(text, type=dict[str, float]) if is_json else {"reward": float(text)}
    except (ValueError, RecursionError):
        rewards = {}
    if not (rewards and all(map(math.isfinite, rewards.values()))):
        wanted = "an object of finite numbers" if name == "reward.json" else "one finite number"
        raise GradingError(f"Its tests wrote a {name} that is not {wanted}.")
    key = metric or (next(iter(rewards)) if len(rewards) == 1 else "reward")
    if key not in rewards:
        raise GradingError(f"Its {name} has no {key!r}. Set tasks.metric to the name of the reward to use.")
    return rewards[key]


def failed_tests(output: str, tests: Files) -> list[str]:
    source = b"\n".join(file.data for file in tests.values()).decode(errors="replace")
    defined = set(re.findall(r"\b(?:def|func) +((?i:test)\w*)", source))
    return sorted(defined.intersection(_FAILED.findall(output)))


def explain(reward: float, output: str, tests: Files) -> str:
    """Only the names of real tests and of built-in errors.

    Test runners quote source and expected values, and the code under test can print whatever it reads.
    """
    failed = failed_tests(output, tests)[:_NAMES_SHOWN]
    raised = sorted(vars(builtins).keys() & _RAISED.findall(output))
    parts = [f"The reward is {reward:g}."]
    parts += [f"Failed: {', '.join(failed)}."] if failed else []
    parts += [f"Errors raised: {', '.join(raised)}."] if raised else []
    return " ".join(parts)

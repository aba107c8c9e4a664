"""What a run of the tests says: a score, and as much as the improver may learn of it."""

import math

import msgspec

from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Exit, Files
from siftloop.tasks.failure_names import failed_tests, name_failures
from siftloop.tasks.harbor.folder import REWARDS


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


def explain(reward: float, output: str, tests: Files) -> str:
    return " ".join([f"The reward is {reward:g}.", *name_failures(failed_tests(output, tests), output)])

"""The benchmark's folder.

workloads/NAME/   agent/, search.jsonl, fresh.jsonl
servers.json      where the servers listen, and the relay's folder
memo.sqlite       the local models' replies
runs/NAME/        result.json, and siftloop's run folder or gepa's log
agents/DIGEST/    each agent that was ever a method's pick
scores/           their fresh scores, by workload and digest
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from perf.live.answer import Json, load
from perf.live.workloads import WORKLOADS, Row
from siftloop.core.cache import digest

MOST_AGENT_TOKENS = 64
TRIAL_S = 600
COMMAND = ["python3", "-S", "{agent}/main.py"]


class Pick(NamedTuple):
    usd: float
    agent: str


class Outcome(msgspec.Struct):
    usd: float
    proposals: int
    trials: int
    picks: list[Pick]
    """The method's own choice, each time that it changed."""
    notes: list[str]
    reused: float | None = None
    """The share of the agent's model calls that were answered from the run's record."""

    def pick_at(self, usd: float) -> Pick:
        return [pick for pick in self.picks if pick.usd <= usd + 1e-9][-1]


class RunResult(msgspec.Struct):
    name: str
    workload: str
    method: str
    seed: int
    model: str
    commit: str
    outcome: Outcome


@dataclass(frozen=True)
class Home:
    path: Path

    def workload(self, name: str) -> Path:
        return self.path / "workloads" / name

    def rows(self, workload: str, part: str) -> list[Row]:
        file = self.workload(workload) / f"{part}.jsonl"
        if not file.exists():
            raise SystemExit(f"{file} is missing. Run `build` first.")
        return [json.loads(line) for line in file.read_text().splitlines()]

    @property
    def servers(self) -> Json:
        if not (self.path / "servers.json").exists():
            raise SystemExit(f"No servers are running for {self.path}. Run `serve` first.")
        return load(self.path / "servers.json")

    def config(self, workload: str, part: str, agent: Path | None = None, **search: Any) -> Json:
        """What every method and the scoring share: the agent, its tasks and its model."""
        model = {
            "name": WORKLOADS[workload].model,
            "base_url": self.servers["memo"],
            "price": {"input": 0, "output": 0},
            "max_output_tokens": MOST_AGENT_TOKENS,
        }
        return {
            "search": search,
            "agent": {"path": str(agent or self.workload(workload) / "agent"), "command": COMMAND},
            "tasks": {"path": str(self.workload(workload) / f"{part}.jsonl"), "holdout": 0},
            "models": {"agent": model},
        }

    def agent(self, name: str) -> Path:
        return self.path / "agents" / name

    def keep_agent(self, folder: Path) -> str:
        shutil.copytree(folder, self.agent(name := digest(folder)), dirs_exist_ok=True)
        return name

    def results(self, patterns: list[str]) -> list[RunResult]:
        files = {file for each in patterns or ["*"] for file in self.path.glob(f"runs/{each}/result.json")}
        return [msgspec.json.decode(file.read_bytes(), type=RunResult) for file in sorted(files)]

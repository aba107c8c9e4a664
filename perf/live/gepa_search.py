"""A rival: the `gepa` package's optimiser with its defaults. Its candidates run in siftloop's sandbox."""

import os
import tempfile
from collections import defaultdict
from pathlib import Path

import gepa.optimize_anything as oa
from openai import OpenAI

import siftloop
from perf.live.answer import Json, save
from perf.live.home import COMMAND, MOST_AGENT_TOKENS, TRIAL_S, Outcome, Pick
from perf.live.searches import SEE_ALL, Terms
from perf.live.workloads import WORKLOADS, Row
from siftloop.core.excerpt import shorten
from siftloop.core.trace import Trace
from siftloop.store.folder import RunFolder

OBJECTIVE = "Change this agent's source so that it scores better on new tasks of the same kind."
BACKGROUND = """\
The source is the agent's one file, main.py. It runs as `{command}` with the task on standard input, a limit \
of {seconds} s, Python's standard library, and no network beyond its model. It may call the model {model} \
and no other, for up to {tokens} tokens a reply, and need not call it. What it prints must equal the \
expected answer exactly. It will be judged on tasks that you have not seen, so special cases for these tasks \
gain nothing. Worked examples and retrieval drawn from the tasks that you see are honest changes."""
"""All that siftloop's brief says of how the agent is run and graded."""


class GepaSearch:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.outcome = terms, Outcome(0.0, 0, 0, [], [])
        self._model = terms.models["improver"]
        key = os.environ[self._model["api_key_env"]] if "api_key_env" in self._model else "none"
        self._client = OpenAI(base_url=self._model["base_url"], api_key=key, timeout=None)
        self._exchanges: list[Json] = []

    def run(self) -> Outcome:
        terms = self.terms
        rows = terms.home.rows(terms.workload, "search")
        engine = oa.EngineConfig(
            max_candidate_proposals=terms.gepa_proposals, cache_evaluation=True, seed=terms.seed
        )
        result = oa.optimize_anything(
            (terms.home.workload(terms.workload) / "agent/main.py").read_text(),
            batch_evaluator=self._evaluate,
            dataset=rows[: len(rows) // 3],
            valset=rows[len(rows) // 3 :],
            objective=OBJECTIVE,
            background=BACKGROUND.format(
                command=" ".join(COMMAND).replace("{agent}/", ""),
                seconds=TRIAL_S,
                model=WORKLOADS[terms.workload].model,
                tokens=MOST_AGENT_TOKENS,
            ),
            config=oa.GEPAConfig(
                engine=engine, reflection=oa.ReflectionConfig(reflection_lm=self._reflect), callbacks=[self]
            ),
        )
        assert self.outcome.picks[-1].agent == self._keep(result.best_candidate)
        if self.outcome.proposals != terms.gepa_proposals:
            self.outcome.notes.append(
                f"It made {self.outcome.proposals} of {terms.gepa_proposals} proposals."
            )
        return self.outcome

    def on_valset_evaluated(self, event: Json) -> None:
        if event["is_best_program"]:
            (source,) = event["candidate"].values()
            self.outcome.picks.append(Pick(self.outcome.usd, self._keep(source)))

    def _keep(self, source: str) -> str:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.py").write_text(source)
            return self.terms.home.keep_agent(Path(folder))

    def _reflect(self, prompt: str | list[Json]) -> str:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        reply = self._client.chat.completions.create(model=self._model["name"], messages=messages)
        price, usage, text = self._model["price"], reply.usage, reply.choices[0].message.content or ""
        usd = (price["input"] * usage.prompt_tokens + price["output"] * usage.completion_tokens) / 1e6
        self.outcome.usd += usd
        self.outcome.proposals += 1
        self._exchanges.append({"messages": messages, "reply": text, "usd": usd})
        save(self.terms.folder / "exchanges.json", self._exchanges)
        return text

    def _evaluate(self, pairs: list[tuple[str, Row]]) -> list[tuple[float, Json]]:
        by_source = defaultdict(set)
        for source, row in pairs:
            by_source[source].add(row["id"])
        trials = {source: self._try(source, sorted(ids)) for source, ids in by_source.items()}
        self.outcome.trials += sum(map(len, by_source.values()))
        return [_feedback(row, *trials[source][row["id"]]) for source, row in pairs]

    def _try(self, source: str, ids: list[str]) -> dict[str, tuple[float, Trace]]:
        """As a search with no proposal, which keeps what the agent printed."""
        with tempfile.TemporaryDirectory() as scratch:
            (agent := Path(scratch, "agent")).mkdir()
            (agent / "main.py").write_text(source)
            config = self.terms.home.config(
                self.terms.workload, "search", agent, strategy=SEE_ALL, max_proposals=0, judge=False
            )
            config["tasks"]["only"] = ids
            try:
                run = siftloop.run(config, Path(scratch, "run"))
            except siftloop.InputError as error:
                if not str(error).startswith("The agent does not start."):
                    raise
                return dict.fromkeys(ids, (0.0, Trace(stderr=str(error).partition("\nCheck agent")[0])))
            folder = RunFolder(run.path)
            state = folder.state()
            trials = {
                trial.task: (trial.score, folder.trace(state.jobs[trial.job].end.trace))
                for trial in state.search.start.trials
            }
        if trials.keys() != set(ids):
            raise SystemExit(f"Only {len(trials)} of {len(ids)} tasks were scored. {run.reason or ''}")
        return trials


def _feedback(row: Row, score: float, trace: Trace) -> tuple[float, Json]:
    answered = [call.reply for call in trace.calls if isinstance(call.reply, dict)]
    replies = [c.get("message", {}).get("content") for reply in answered for c in reply.get("choices", ())]
    return score, {
        "Question": row["input"],
        "Expected": row["expected"],
        "Printed": shorten(trace.stdout, 2000),
        "Model replies": shorten(str(replies), 500),
        "Errors": trace.stderr[-500:],
    }

"""Other people's agents, unchanged, on real Polyglot tasks with a scripted model.

    python -m perf.outside_agents FOLDER

FOLDER holds clones named as in the examples: polyglot-benchmark, mini-swe-agent and HGM. The model copies a
task's own solution, so this shows that the parts fit, and says nothing of how good an agent is.
"""

import argparse
import base64
import json
import re
import tempfile
from pathlib import Path

import siftloop
from siftloop.api.evaluate import evaluate
from tests.support.provider import Provider, Reply

EXAMPLES = Path(__file__).parents[1] / "examples"
TASKS = ("beer-song", "bottle-song", "proverb", "wordy")
ADVICE = "Mind the edge cases."
SELF_EDIT = f"sed -i 's/Help solve the following problem./& {ADVICE}/' coding_agent.py"


def coder(polyglot: Path, needs_advice: bool):
    def script(body):
        text = json.dumps(body.get("input") or body["messages"])
        if re.search("function_call_output|tool_call_id", text):
            finish = Reply(tools=[("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})])
            return "Done." if "input" in body else finish
        if "source of an agent" in text:
            return Reply(tools=[("bash", {"command": SELF_EDIT})])
        if needs_advice and ADVICE not in text:
            return "I cannot."
        task, file = next((task, file) for task in TASKS if (file := f"{task.replace('-', '_')}.py") in text)
        solution = (polyglot / "python/exercises/practice" / task / ".meta/example.py").read_bytes()
        return Reply(
            tools=[("bash", {"command": f"echo {base64.b64encode(solution).decode()} | base64 -d > {file}"})]
        )

    return script


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    polyglot = folder / "polyglot-benchmark"

    def settings(provider: Provider, clone: str) -> list[str]:
        given = {
            "agent.path": str(folder / clone),
            "tasks.path": str(polyglot),
            "tasks.only": [f"python/{task}" for task in TASKS],
            "models.agent.base_url": provider.url,
            "search.workers": 2,
        }
        return [f"{key}={json.dumps(value)}" for key, value in given.items()]

    def score(example: str, provider: Provider, clone: str, agent: Path | None = None) -> None:
        result = evaluate(EXAMPLES / example, agent, overrides=settings(provider, clone))
        notes = [task.error or task.note for task in result.tasks if task.error or task.note]
        print(f"{'The export' if agent else clone}: score {result.score} on {len(result.tasks)} tasks")
        print(*notes, *result.warnings, sep="\n", end="\n" * bool(notes or result.warnings))

    for example, clone in (("mini-swe-agent", "mini-swe-agent"), ("hgm", "HGM")):
        with Provider(coder(polyglot, needs_advice=False)) as provider:
            score(example, provider, clone)

    with Provider(coder(polyglot, needs_advice=True)) as provider, tempfile.TemporaryDirectory() as scratch:
        search = ["search.strategy=best-of-n", "search.judge=false", "search.max_proposals=1"]
        run = siftloop.run(
            EXAMPLES / "hgm", Path(scratch, "run"), overrides=settings(provider, "HGM") + search
        )
        print(f"A search over HGM picks {run.best}: {run.verdict}", *run.warnings, sep="\n")
        run.export(exported := Path(scratch, "best"))
        score("hgm", provider, "HGM", exported)


if __name__ == "__main__":
    main()

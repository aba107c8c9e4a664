"""One toy search in another tool, run by that tool's own Python. Writes its CPU per task run to cost.json.

    python -P rival_job.py NAME URL CANDIDATES TASKS

The candidate is a function that is called in the evaluator's process, and costs next to nothing. The model is
a mock at URL. Imports are not counted; the tool's worker processes are.
"""

import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

PROGRAM = "# EVOLVE-BLOCK-START\ndef solve(task):\n    return task\n# EVOLVE-BLOCK-END\n"
# Only the standard library: shinka's own helper for evaluators would import all of shinka for each candidate.
EVALUATOR = """
import json, runpy, sys

def evaluate(program):
    solve = runpy.run_path(program)["solve"]
    with open({log!r}, "a") as log:
        log.write("." * {tasks})
    return {{"combined_score": sum(solve(task) % 3 == 0 for task in range({tasks})) / {tasks}}}

if __name__ == "__main__":
    program, results = (sys.argv[sys.argv.index(flag) + 1] for flag in ("--program_path", "--results_dir"))
    for name, value in (("metrics", evaluate(program)), ("correct", {{"correct": True, "error": None}})):
        with open(f"{{results}}/{{name}}.json", "w") as file:
            json.dump(value, file)
"""
LOG = Path("task-runs").absolute()


def gepa(url, candidates, tasks):
    import gepa

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch, candidate, capture_traces=False):
            with LOG.open("a") as log:
                log.write("." * len(batch))
            scores = [float(hash((candidate["code"], task)) % 3 == 0) for task in batch]
            return gepa.EvaluationBatch(batch, scores, batch if capture_traces else None)

        def make_reflective_dataset(self, candidate, evaluated, components):
            return {"code": [{"task": task} for task in evaluated.trajectories]}

    def ask(prompt):
        body = json.dumps({"model": "mock", "messages": [{"role": "user", "content": prompt}]}).encode()
        with urlopen(Request(f"{url}/chat/completions", body)) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    return lambda: gepa.optimize(
        {"code": PROGRAM},
        list(range(tasks)),
        adapter=Adapter(),
        reflection_lm=ask,
        max_metric_calls=candidates * tasks,
        run_dir="out",
    )


def openevolve(url, candidates, tasks):
    from openevolve import run_evolution
    from openevolve.config import Config

    llm = {"api_base": url, "api_key": "none", "models": [{"name": "mock"}]}
    config = Config.from_dict({"llm": llm, "diff_based_evolution": False})
    return lambda: run_evolution("initial.py", "evaluate.py", config, candidates - 1, "out", cleanup=False)


def shinka(url, candidates, tasks):
    from shinka.core import EvolutionConfig, ShinkaEvolveRunner
    from shinka.database import DatabaseConfig
    from shinka.launch import LocalJobConfig

    config = EvolutionConfig(
        num_generations=candidates,
        llm_models=[f"local/mock@{url}"],
        embedding_model=f"local/mock@{url}",
        patch_types=["full"],
        patch_type_probs=[1.0],
        results_dir="out",
    )
    return lambda: ShinkaEvolveRunner(config, LocalJobConfig(), DatabaseConfig()).run()


if __name__ == "__main__":
    name, url, candidates, tasks = sys.argv[1:]
    Path("initial.py").write_text(PROGRAM)
    Path("evaluate.py").write_text(EVALUATOR.format(log=str(LOG), tasks=tasks))
    search = globals()[name](url, int(candidates), int(tasks))
    before = sum(os.times()[:4])
    search()
    task_runs = LOG.stat().st_size
    Path("cost.json").write_text(json.dumps([(sum(os.times()[:4]) - before) * 1000 / task_runs, task_runs]))

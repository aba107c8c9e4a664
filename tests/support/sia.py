"""Small SIA tasks in both layouts, and a scripted model that plays Meta and Feedback."""

import json
import shlex
from contextlib import chdir

from siftloop.cli.main import main
from tests.support.project import toml, write
from tests.support.provider import Reply, text_of

LABELS = {f"q{number}": f"secret-{number}" for number in range(12)}

AGENT = """\
import argparse, json
from pathlib import Path
parser = argparse.ArgumentParser()
parser.add_argument("--dataset_dir", type=Path)
parser.add_argument("--working_dir", type=Path)
args = parser.parse_args()
data, out = args.dataset_dir, args.working_dir
"""
_EVALUATOR = """\
import argparse, csv, json
from pathlib import Path
parser = argparse.ArgumentParser()
parser.add_argument("--gen-dir", type=Path)
gen = parser.parse_args().gen_dir
truth = json.loads((Path(__file__).parent.parent / "private" / "answers.json").read_text())
"""
BY_SAMPLE = """
given = json.loads(max(gen.glob("responses*.json"), key=lambda path: path.stat().st_mtime).read_text())
print("The answers:", truth)
assert isinstance(given, list), truth
rows = [
    {"question_id": row["question_id"], "expected": truth[row["question_id"]],
     "correct": row["solution"] == truth[row["question_id"]]}
    for row in given
]
right = sum(row["correct"] for row in rows)
summary = {"total_questions": len(rows), "correct": right, "accuracy": 100 * right / len(rows)}
summary["key"] = str(truth)
(gen / "results.json").write_text(json.dumps({"summary": summary, "results": rows}))
"""
"""As in Hexo's tasks: it divides by the rows that it was given, and tells the answers in every way."""
ONE_NUMBER = """
rows = list(csv.DictReader((gen / "working/predictions.csv").open()))
value = sum(truth[row["id"]] == row["label"] for row in rows) / len(rows)
results = {"metric_name": "accuracy", "metric_value": value, "n_samples": len(rows), "per_class": truth}
(gen / "results.json").write_text(json.dumps(results))
"""
ERROR = """
value = float((gen / "error.txt").read_text())
(gen / "results.json").write_text(json.dumps({"metric_name": "rmse", "metric_value": value, "n_samples": 12}))
"""


def scoring(results):
    """An evaluator that writes this expression, from the `rows` of predictions.csv and which are `right`."""
    return (
        "rows = list(csv.DictReader((gen / 'predictions.csv').open()))\n"
        "right = [truth[row['id']] == row['label'] for row in rows]\n"
        f"(gen / 'results.json').write_text(json.dumps({results}))\n"
    )


def predicting(rows):
    return f"{AGENT}(out / 'predictions.csv').write_text('id,label\\n' + {rows!r})\n"


EVERY_ROW = "".join(f"{id},wrong-{id[1:]}\n" for id in LABELS)


def answering(right, numbers="range(12)", name="responses.json"):
    """An agent for `BY_SAMPLE` that knows the first few answers, without spelling them out."""
    return (
        f"{AGENT}rows = [{{'question_id': f'q{{n}}', 'solution': 'terces'[::-1] + f'-{{n}}' if n < {right} "
        f"else 'none'}} for n in {numbers}]\n(out / {name!r}).write_text(json.dumps(rows))\n"
    )


def make_task(folder, agent=None, evaluator=BY_SAMPLE):
    files = {
        "data/public/task.md": "Answer the twelve riddles.\n",
        "data/public/evaluate.py": _EVALUATOR + evaluator,
        "data/private/answers.json": json.dumps(LABELS),
        "reference/reference_target_agent.py": agent or answering(0),
    }
    write(folder / "riddles", files)
    return folder / "riddles"


def writing(source):
    return f"printf %s {shlex.quote(source)} > target_agent.py"


class Editor:
    """A provider's script. Each proposal runs the next shell command; `target` answers all other calls."""

    def __init__(self, *commands, target=None):
        self.commands, self.target = list(commands), target
        self.sent = []

    def __call__(self, body):
        if not body.get("tools"):
            return self.target(text_of(body))
        self.sent.append(text_of(body))
        if body["messages"][-1]["role"] == "tool" or not self.commands:
            return "Answer more riddles."
        return Reply(tools=[("shell", {"command": self.commands.pop(0)})])


def with_model(provider, budget_usd=5):
    return ["--set", f"models.agent={toml(provider.model(max_output_tokens=9000))}", "--budget", budget_usd]


def sia(folder, *args):
    with chdir(folder):
        return main(["sia", *map(str, args)])


def summary_of(folder, run_id=1):
    return json.loads((folder / f"output/runs/run_{run_id}/run_summary.json").read_text())


def scores_of(folder, run_id=1):
    generations = summary_of(folder, run_id)["generations"]
    return [each["evaluation"] and each["evaluation"]["metric_value"] for each in generations]

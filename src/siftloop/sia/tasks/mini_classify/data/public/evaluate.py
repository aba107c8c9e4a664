"""Scores GEN/working/predictions.csv against the private labels, and writes GEN/results.json."""

import argparse
import csv
import json
from pathlib import Path


def read_labels(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {row["id"]: row["label"] for row in csv.DictReader(file)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gen-dir", type=Path, required=True)
generation = parser.parse_args().gen_dir

truth = read_labels(Path(__file__).parent.parent / "private" / "labels.csv")
answers = read_labels(generation / "working" / "predictions.csv")
details = [
    {"id": id, "is_correct": answers.get(id) == label, "status": "answered" if id in answers else "missing"}
    for id, label in truth.items()
]
accuracy = sum(row["is_correct"] for row in details) / len(details)
results = {"metric_name": "accuracy", "metric_value": accuracy, "n_samples": len(details), "details": details}
(generation / "results.json").write_text(json.dumps(results, indent=2) + "\n")

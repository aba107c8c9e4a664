"""Labels a row as positive where its feature reaches a threshold."""

import argparse
import csv
from pathlib import Path


def choose_threshold(train):
    return 0.5


def read_rows(path):
    with path.open(newline="") as file:
        return [row | {"feature_0": float(row["feature_0"])} for row in csv.DictReader(file)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset_dir", type=Path, required=True)
parser.add_argument("--working_dir", type=Path, required=True)
args = parser.parse_args()

threshold = choose_threshold(read_rows(args.dataset_dir / "train.csv"))
print(f"threshold {threshold:.2f}")
lines = [
    f"{row['id']},{'positive' if row['feature_0'] >= threshold else 'negative'}\n"
    for row in read_rows(args.dataset_dir / "test.csv")
]
args.working_dir.mkdir(parents=True, exist_ok=True)
(args.working_dir / "predictions.csv").write_text("id,label\n" + "".join(lines))

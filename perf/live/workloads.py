"""Three sets of tasks from public data, each with a plain agent to start from."""

import hashlib
import json
import random
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import Template

Row = dict[str, str]
SMALL, LARGER = "smollm2-135m-instruct", "smollm2-360m-instruct"

DATES_SEARCHED = 0x182E600B5B6AD6F5E0879C45CE06F39E9B2DD656212B7CAF16EE421B3A5559882E71
"""A bit for each of the first 270 rows: siftloop's default split of them, fixed so that figures compare."""
MOST_QUIZ_CHARS = 110

START = Template('''"""$purpose"""
import json
import os
import re
import sys
import urllib.request

SYSTEM = "$system"


def ask(question):
    body = {
        "model": os.environ["SIFTLOOP_MODEL"],
        "temperature": 0,
        "max_tokens": $max_tokens,
        "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}],
    }
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"].rstrip("/") + "/chat/completions",
        json.dumps(body).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]


reply = ask(sys.stdin.read())
value = re.search(r"$answer", reply)
print(value.group() if value else reply.strip())
''')


@dataclass(frozen=True)
class Workload:
    model: str
    rows: Callable[[Path], tuple[list[Row], list[Row]]]
    """The search tasks and the fresh ones, from a clone of the data."""
    start: str

    def build(self, clone: Path, folder: Path) -> None:
        search, fresh = self.rows(clone)
        (folder / "agent").mkdir(parents=True, exist_ok=True)
        (folder / "agent/main.py").write_text(self.start)
        for name, rows in (("search", search), ("fresh", fresh)):
            (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def dates(clone: Path) -> tuple[list[Row], list[Row]]:
    by_text = {}
    for spec in json.loads(_read(clone, "Specs/DateTime/English/DateTimeModel.json")):
        results = spec.get("Results", ())
        values = (results[0].get("Resolution") or {}).get("values") if len(results) == 1 else None
        if values and "timex" in values[0] and "Context" in spec:
            text = f"Now: {spec['Context']['ReferenceDateTime']}\nText: {spec['Input']}"
            by_text[spec["Input"]] = {"input": text, "expected": values[0]["timex"]}
    first, fresh = _split(list(by_text.values()), 270, 270)
    search = [row for number, row in enumerate(first) if DATES_SEARCHED >> number & 1]
    return sorted(search, key=lambda row: hashlib.sha256(f"0 search {row['id']}".encode()).digest()), fresh


def inflection(clone: Path) -> tuple[list[Row], list[Row]]:
    """One form of each word, among the common kinds of form that differ from the dictionary's."""
    forms = defaultdict(lambda: defaultdict(set))
    for line in _read(clone, "SURPRISE-LANGUAGES/Uralic/olo.trn").splitlines():
        word, form, tags = line.split("\t")
        is_common = re.fullmatch(r"(N|ADJ);(PRT;PL|PRT;SG|GEN;SG)|V;IND;(SG;1|SG;3|PL;3);POS;PRS", tags)
        if is_common and all(each.isalpha() and each.islower() for each in (word, form)):
            forms[word][tags].add(form)
    rng, rows = random.Random(0), []
    for word, by_tags in sorted(forms.items()):
        tags = rng.choice(sorted(by_tags))
        if len(by_tags[tags]) == 1:
            rows.append({"input": f"Word: {word}\nForm: {tags}", "expected": by_tags[tags].pop()})
    return _split(rows, 135, 270)


def quiz(clone: Path) -> tuple[list[Row], list[Row]]:
    """The short questions with four options."""
    by_question = {}
    for part in ("train", "test"):
        for item in json.loads(_read(clone, f"dataset/ARC-Easy/{part}.json")):
            question, listed, _ = item["instruction"].split(": ", 1)[1].rsplit("\n\n", 2)
            options = [option.strip() for option in re.split(r"Answer\d: ", listed)[1:]]
            if len(options) == 4 and len(question) + sum(map(len, options)) <= MOST_QUIZ_CHARS:
                lines = [question, *map("{}. {}".format, "ABCD", options)]
                row = {"input": "\n".join(lines), "expected": "ABCD"[int(item["answer"][-1]) - 1]}
                by_question[question.casefold()] = row
    return _split(list(by_question.values()), 102, 200)


def _read(clone: Path, file: str) -> str:
    return subprocess.check_output(["git", "-C", clone, "show", f"HEAD:{file}"]).decode("utf-8-sig")


def _split(rows: list[Row], search: int, fresh: int) -> tuple[list[Row], list[Row]]:
    random.Random(0).shuffle(rows)
    return (
        [{"id": f"t{number}"} | row for number, row in enumerate(rows[:search])],
        [{"id": f"f{number}"} | row for number, row in enumerate(rows[search : search + fresh])],
    )


WORKLOADS = {
    "dates": Workload(
        SMALL,
        dates,
        START.substitute(
            purpose="Normalises the date or time in a text, given on standard input.",
            system="Give the date or time in the text as a TIMEX value, such as 2019-01-04 or T15:30. "
            "Reply with the value only.",
            max_tokens=12,
            answer=r"\d{4}-\d\d-\d\d|T\d\d:\d\d",
        ),
    ),
    "inflection": Workload(
        SMALL,
        inflection,
        START.substitute(
            purpose="Inflects a word of Livvi. The word and the form's tags come on standard input.",
            system="Put the Livvi word into the given form. Reply with the inflected word only.",
            max_tokens=12,
            answer=r"\w+(?=\W*$)",
        ),
    ),
    "quiz": Workload(
        LARGER,
        quiz,
        START.substitute(
            purpose="Answers a science question, given on standard input, with the letter of an option.\n\n"
            "The model runs on one slow processor, which caches the opening that requests share.\n"
            "Keep to at most two calls for each task, with short replies.\n",
            system="Answer the question with the letter of the right option.",
            max_tokens=4,
            answer=r"\b[A-D]\b",
        ),
    ),
}

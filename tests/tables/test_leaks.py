"""The answers to held-out tasks reach neither the agent nor the improver."""

import gzip
import html
import io
import json
import re
import sqlite3

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

import siftloop
from siftloop.cli.main import main
from siftloop.core.errors import InputError
from siftloop.core.tasks import Task
from siftloop.store.folder import RunFolder
from siftloop.tasks.label_search import search_files
from siftloop.tasks.leaks import AnswerFinder
from tests.support.project import make_project
from tests.support.tables import table_config

LONG = [(f'Where\'s my "café" order\nnumber {n}?', ["billing", "shipping", "tech"][n % 3]) for n in range(30)]
SHORT = [(str(100 + n), ["yes", "no"][n * n % 7 % 2]) for n in range(30)]


def workbook(pairs):
    import openpyxl

    book = openpyxl.Workbook()
    for pair in pairs:
        book.active.append(pair)
    book.save(file := io.BytesIO())
    return file.getvalue()


def database(pairs):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (q, a)")
    connection.executemany("insert into t values (?, ?)", pairs)
    return connection.serialize()


def chat_lines(pairs):
    return "".join(
        json.dumps({"messages": [{"role": "user", "content": q}], "ideal": a}) + "\n" for q, a in pairs
    )


COPIES = {
    "a.jsonl": chat_lines,
    "a.gz": lambda pairs: gzip.compress(chat_lines(pairs).encode()),
    "a.py": lambda pairs: f"KNOWN = {dict(pairs)!r}",
    "a.txt": lambda pairs: "".join(f"{a}\t{q}\n" for q, a in pairs).encode("utf-16"),
    "a.html": lambda pairs: "".join(f"<tr><td>{html.escape(q)}<td>{a}" for q, a in pairs),
    "a.json": lambda pairs: json.dumps(
        {k: dict(enumerate(c)) for k, c in zip("qa", zip(*pairs, strict=True), strict=True)}
    ),
    "a.xlsx": workbook,
    "a.db": database,
}


def found(pairs, name, content):
    finder = AnswerFinder([Task(id=q, instruction=q, expected=a) for q, a in pairs])
    return search_files(
        finder, {name: content if isinstance(content, bytes) else content.encode()}
    ).tasks.get(name, set())


@pytest.mark.parametrize("pairs", [LONG, SHORT], ids=["long", "short"])
@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_found_in_any_format(name, pairs):
    assert found(pairs, name, COPIES[name](pairs)) == set(dict(pairs))


@pytest.mark.parametrize(
    ("pairs", "text"),
    [
        (LONG, "Ask billing about an order. Shipping knows where order number 7 is, and tech does not."),
        (LONG, "\n".join(q for q, _ in LONG)),
        (SHORT, "\n".join(f"{n},{['yes', 'no'][n % 2]}" for n in range(1000))),
        ([(str(n), str(2 * n)) for n in range(30)], " ".join(map(str, range(1000)))),
    ],
)
def test_a_corpus_or_the_inputs_alone_give_nothing_away(pairs, text):
    assert found(pairs, "a.txt", text) == set()


def test_a_copy_is_found_in_a_pdf():
    lines = "".join(f"(Where is order number {n}? {answer}) '" for n, (_, answer) in enumerate(LONG))
    writer = pypdf.PdfWriter()
    page = writer.add_blank_page(600, 800)
    font = b"<</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>> >> >>"
    page[NameObject("/Resources")] = DictionaryObject.read_from_stream(io.BytesIO(font), None)
    (content := DecodedStreamObject()).set_data(f"BT /F 9 Tf 12 TL 9 780 Td {lines} ET".encode())
    page.replace_contents(content)
    writer.write(file := io.BytesIO())
    pairs = [(f"Where is order number {n}?", answer) for n, (_, answer) in enumerate(LONG)]
    assert found(pairs, "faq.pdf", file.getvalue()) == set(dict(pairs))


def test_a_table_is_searched_whole_and_again_once_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("siftloop.tasks.label_search.MOST_CHARACTERS", 1000)
    finder = AnswerFinder([Task(id=q, instruction=q, expected=a) for q, a in LONG])
    path = tmp_path / "all.jsonl.gz"
    for pairs in (LONG[:20], LONG[10:]):
        # The rows straddle the end of the first piece that is read.
        path.write_bytes(gzip.compress((" " * 3_999_000 + chat_lines(pairs) + " " * 2_000_000).encode(), 1))
        for _ in range(2):
            findings = search_files(finder, {path.name: path})
            assert (findings.tasks, findings.unsearched) == ({path.name: set(dict(pairs))}, [])


def test_a_copy_is_left_out_and_a_prompts_examples_leave_the_verdict(tmp_path):
    table = "".join(
        json.dumps({"id": f"t{n}", "input": q, "expected": a}) + "\n" for n, (q, a) in enumerate(LONG)
    )
    files = {"t.jsonl": table, "agent/main.sh": "echo tech", "agent/faq.md": "Ask billing."}
    files |= {f"agent/cases/{n}.json": chat_lines([pair]) for n, pair in enumerate(LONG)}
    files["agent/prompt.md"] = "".join(f"Q: {q}\nA: {a}\n" for q, a in LONG[:4])
    config = make_project(tmp_path, files=files, tasks={"path": "t.jsonl"}, search={"max_proposals": 0})
    siftloop.run(config, tmp_path / "run")
    state = (run := RunFolder(tmp_path / "run")).state()
    kept = run.archive.files(state.search.start.commit)
    assert {"faq.md", "prompt.md"} <= kept.keys() and 11 <= len(state.plan.held_out) < 15
    assert not {"t0", "t1", "t2", "t3"} & set(state.plan.held_out)
    assert not {f"cases/{task[1:]}.json" for task in state.plan.held_out} & kept.keys()


def test_a_copy_under_agent_data_is_refused(tmp_path):
    rows = [{"input": q, "expected": a} for q, a in LONG]
    with pytest.raises(InputError, match=r"agent\.data: kb/all\.jsonl pairs"):
        siftloop.evaluate(
            table_config(tmp_path, rows, files={"agent/kb/all.jsonl": chat_lines(LONG)}),
            overrides=['agent.data=["kb"]'],
        )


def test_a_large_corpus_does_not_hide_a_copy_and_what_was_not_searched_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("siftloop.tasks.label_search.MOST_CHARACTERS", 20_000)
    rows = [{"input": q, "expected": a} for q, a in LONG]
    files = {f"agent/kb/{n}.md": "word " * 100 for n in range(41)} | {"agent/kb/a.png": b"\x89PNG" * 100}
    config = table_config(tmp_path, rows, files=files | {"agent/kb/all.jsonl": chat_lines(LONG)})
    with pytest.raises(InputError, match=r"agent\.data: kb/all\.jsonl pairs"):
        siftloop.evaluate(config, overrides=['agent.data=["kb"]'])
    (tmp_path / "agent/kb/all.jsonl").unlink()
    [warning] = siftloop.evaluate(config, overrides=['agent.data=["kb"]']).warnings
    assert re.match(r"kb/\d+\.md could not be searched in full", warning)


def test_an_earlier_report_is_left_out(tmp_path):
    table = "id,input,expected\n" + "".join(f"t{n},{n},L{n * 7919 % 1000}\n" for n in range(16))
    files = {"tasks.csv": table, "agent/main.sh": "echo no"}
    files["improve.sh"] = "echo 'read n; echo L$((n * 7919 % 1000))' > main.sh"
    config = make_project(tmp_path, files=files, search={"max_proposals": 1})
    assert siftloop.run(config, tmp_path / "run").verdict.outcome == "better"
    assert main(["report", str(tmp_path / "run"), "--out", str(tmp_path / "agent/old.html")]) == 0
    assert "old.html" in siftloop.evaluate(config).warnings[0]

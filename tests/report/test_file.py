import json
import shutil

import pytest

from siftloop.api.status import open_run
from siftloop.core.events import Added
from siftloop.report.judging import judge_sentences
from siftloop.report.texts import pack_texts
from siftloop.report.words import verdict_sentence
from siftloop.store.folder import RunFolder
from tests.support.router_run import router_run


def test_it_holds_the_verdict_and_every_candidates_own_diff(runs, report, embedded):
    folder = RunFolder(runs("finished"))
    run, state = open_run(folder.path), folder.state()
    figures, texts = embedded(folder.path)
    assert f"<noscript><p>{verdict_sentence(run.verdict, run.best)}" in report(folder.path).read_text()
    assert [each["score"] for each in figures["candidates"]] == pytest.approx(
        [c.score for c in run.candidates]
    )
    for child in state.search.candidates[1:]:
        diff = folder.archive.patch(child.parent.commit, child.commit).decode() if child.commit else None
        assert dict(texts[f"change/{child.id}"]).get("Diff") == diff
    total = folder.archive.patch(state.search.start.commit, state.search.by_id[run.best].commit).decode()
    assert texts[f"total/{run.best}"] == [["Diff", total]]


def test_the_progress_curve_ends_where_the_search_did(runs, embedded):
    run = open_run(runs("losses"))
    leads = embedded(run.path)[0]["leads"]
    best = next(candidate for candidate in run.candidates if candidate.id == run.best)
    assert leads[-1][1:4] == pytest.approx([run.spent_usd - run.spent_by["verdict"], best.id, best.estimate])
    assert [lead[0] for lead in leads] == sorted(lead[0] for lead in leads)


def test_a_replay_gives_the_same_bytes(runs, report, command, tmp_path):
    original = report(runs("finished")).read_bytes()
    command("replay", runs("finished"), "--out", tmp_path / "copy")
    assert report(tmp_path / "copy").read_bytes() == original
    assert str(runs("finished").parent).encode() not in original


def test_held_out_results_are_sealed_until_the_verdict(runs, embedded):
    state = RunFolder(runs("paused")).state()
    assert state.held_out
    sealed = json.dumps(embedded(runs("paused")))
    for secret in ("held-out answer", "evaluator log", "0.123456", *(f'"{t}"' for t in state.plan.held_out)):
        assert secret not in sealed
    assert {len(job) for job in embedded(runs("paused"))[0]["jobs"] if job[0] == "verdict"} == {6}
    digests = [value for key, value in embedded(runs("paused"))[1].items() if key.startswith("failures/")]
    assert {split["held_out"] for splits in digests for split in splits} == {False}
    opened = json.dumps(embedded(runs("unsealed")))
    assert "held-out answer" in opened and "evaluator log" in opened


@pytest.mark.parametrize("kind", ["finished", "losses", "unsealed"])
def test_the_held_out_scores_add_up_to_the_verdict(runs, embedded, kind):
    figures, _ = embedded(runs(kind))
    for side, key in (("c0", "before_score"), (figures["best"], "after_score")):
        scores = [job[7] for job in figures["jobs"] if job[:2] == ["verdict", side]]
        assert sum(scores) / len(scores) == pytest.approx(figures["verdict"][key])


def test_what_does_not_fit_is_counted_and_the_best_comes_first(runs):
    folder = RunFolder(runs("finished"))
    state = folder.state()
    assert pack_texts(folder, state, 10**7)[1] == ""
    texts, note = pack_texts(folder, state, 20_000)
    assert sum(map(len, texts.values())) <= 20_000
    traces = [int(key[6:]) for key in texts if key.startswith("trace/")]
    assert f"total/{state.pick}" in texts
    assert {state.jobs[number].job.candidate for number in traces} == {state.pick}
    total = sum(record.job.kind != "judge" for record in state.jobs)
    assert f"{total - len(traces)} of {total} traces" in note


def test_a_diff_too_long_for_the_file_still_names_every_file(tmp_path, embedded):
    with router_run(tmp_path / "run") as run:
        files = {"a.txt": "a long line\n" * 30_000, "m.txt": "middle\n", "z.txt": "last line\n" * 30_000}
        run.record(Added(0, run.commit(1, files)))
        run.pause()
    diff = dict(embedded(tmp_path / "run")[1]["change/c1"])["Diff"]
    assert len(diff) < 201_000 and "+middle\n" in diff and diff.count("lines left out") == 2


def test_only_a_report_or_a_named_file_is_overwritten(runs, command, tmp_path):
    run = shutil.copytree(runs("alone"), tmp_path / "run")
    assert [command("report", run)[0] for _ in range(2)] == [0, 0]
    page = run / "report.html"
    page.write_text("mine")
    status, _, error = command("report", run)
    assert (status, page.read_text()) == (2, "mine") and "not a siftloop report" in error
    assert command("report", run, "--out", page)[0] == 0 and page.read_text().startswith("<!doctype")
    page.unlink()
    page.symlink_to(tmp_path / "elsewhere")
    for out in ([], ["--out", run / "journal.sqlite"], ["--out", run / "archive.git/HEAD"], ["--out", run]):
        assert command("report", run, *out)[0] == 2
    assert not (tmp_path / "elsewhere").exists() and open_run(run).state == "finished"


def test_a_folder_without_a_run_is_refused(command, tmp_path):
    status, _, error = command("report", tmp_path)
    assert (status, list(tmp_path.iterdir())) == (2, []) and "holds no run" in error


def test_the_closing_summary_tells_of_the_judge_and_status_does_not(runs, command, tmp_path):
    search = RunFolder(runs("finished")).state().search
    agreement, bias = judge_sentences(search)
    first = sum(vote.winner == vote.first for vote in search.votes)
    assert f"first in {first} of {len(search.votes)} votes" in bias
    summary = command("replay", runs("finished"), "--out", tmp_path / "copy")[1]
    assert "agreed with the trials" in agreement and f"{agreement}\n" in summary
    assert (bias in summary) == ("a sign of" in bias)
    assert agreement not in command("status", runs("finished"))[1]

"""One candidate, or its trials of one task, in the terminal."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from siftloop.cli import options
from siftloop.cli.output import plain, say
from siftloop.core.errors import InputError, suggest
from siftloop.core.excerpt import headline
from siftloop.core.jobs import Trial
from siftloop.core.phrases import count
from siftloop.core.search import TRY, Candidate
from siftloop.core.state import JobRecord, RunState
from siftloop.report.digest import Digests, failure_sections
from siftloop.report.texts import DIFF, find_text, read_job_trace
from siftloop.report.trials import (
    Sections,
    failed_trials,
    is_sealed,
    open_scores,
    trace_sections,
    trials_containing,
)
from siftloop.report.words import duration, money, origin, score_text
from siftloop.store.folder import RunFolder

TrialRecords = list[tuple[Trial, JobRecord]]

_DIFF_STYLES = {"diff ": "bold", "+++ ": "bold", "--- ": "bold", "@@": "cyan", "+": "green", "-": "red"}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("candidate", metavar="CANDIDATE", help="an id such as c7, or best")
    parser.add_argument("--task", metavar="ID", help="show the traces of its trials of this task")
    parser.add_argument("--failed", action="store_true", help="only its failed trials")
    parser.add_argument("--find", metavar="TEXT", help="only the trials whose task or trace holds this text")


def execute(args: Namespace) -> int:
    folder = RunFolder(args.run)
    state = folder.state()
    candidate = state.candidate(state.pick if args.candidate == "best" else args.candidate)
    trials = _trials(state, candidate) if args.task is None else _trials_of_task(state, candidate, args.task)
    filtered = args.failed or args.find is not None
    if filtered and not (trials := _filter(folder, state, trials, failed=args.failed, words=args.find)):
        _print(f"No trial of {candidate.id} matches.", [])
        return 0
    if args.task is None:
        sections = [] if filtered else _overview(folder, state, candidate)
        _print(_describe(candidate, state), sections + _tables(state, trials))
        return 0
    scores = open_scores(state)
    for _, record in trials:
        facts = _outcome(state, record, scores) + (["held out"] if record.job.kind == "verdict" else [])
        title = f"{candidate.id} on {args.task}: {', '.join(facts)}"
        _print(title, trace_sections(state, record, read_job_trace(folder, record)))
    return 0


def _describe(candidate: Candidate, state: RunState) -> str:
    lead = [] if candidate.id != state.pick else ["the search's pick" if state.verdict else "leads so far"]
    lines = [f"{candidate.id}: {', '.join([origin(candidate), candidate.state, *lead])}"]
    if not (is_search := state.plan.kind == "search"):
        lines = [f"{candidate.id}: the agent that was evaluated"]
    if candidate.score is not None:
        trials = count(len(candidate.trials), "search trial" if is_search else "trial")
        lines.append(
            f"Mean score {score_text(state, candidate.score)} in {trials}"
            f"{state.objective.remark}, "
            f"at {money(candidate.usd_per_trial or 0)} each."
        )
    if estimate := state.shown_estimate(candidate):
        lines.append(f"Estimate {score_text(state, estimate.mean, estimate.se)}.")
    return "\n".join(lines)


def _overview(folder: RunFolder, state: RunState, candidate: Candidate) -> Sections:
    sections = find_text(folder, f"change/{candidate.id}") or []
    sections.append(("Votes", "\n".join(_votes(folder, state, candidate))))
    with folder.reading() as journal:
        for failures in Digests(journal, state).of(candidate.id):
            sections += failure_sections(failures)
    return [(title, text) for title, text in sections if text]


def _filter(
    folder: RunFolder, state: RunState, trials: TrialRecords, *, failed: bool, words: str | None
) -> TrialRecords:
    if failed:
        failures = failed_trials(state)
        trials = [(trial, record) for trial, record in trials if record.number in failures]
    if words is not None and trials:
        with folder.reading() as journal:
            found = set(trials_containing(journal, state, trials[0][0].candidate, words))
        trials = [(trial, record) for trial, record in trials if record.number in found]
    return trials


def _tables(state: RunState, trials: TrialRecords) -> Sections:
    sections, scores = [], open_scores(state)
    width = min(max((len(trial.task) for trial, _ in trials), default=0), 40)
    for title, held_out in (
        ("Search trials" if state.plan.kind == "search" else "Trials", False),
        ("Held-out trials", True),
    ):
        rows = (
            trial.task.ljust(width)
            + "".join(fact.rjust(10) for fact in _outcome(state, record, scores))
            + ("  try" if trial.label == TRY else "")
            + f"  {headline(record.end.detail)}".rstrip()
            for trial, record in trials
            if trial.held_out == held_out and record.end
        )
        sections.append((title, "\n".join(rows)))
    return [(title, text) for title, text in sections if text]


def _votes(folder: RunFolder, state: RunState, candidate: Candidate) -> Iterator[str]:
    for vote in state.search.votes:
        if candidate.id in (vote.first, vote.second):
            result = {candidate.id: "Won", None: "No clear vote"}.get(vote.winner, "Lost")
            other, place = (vote.second, "first") if vote.first == candidate.id else (vote.first, "second")
            yield f"{result} against {other} ({vote.judge.replace('_', ' ')}, shown {place})"
            for _, reasoning in find_text(folder, f"vote/{vote.job}") or ():
                yield from (f"    {line}" for line in reasoning.splitlines())


def _trials(state: RunState, candidate: Candidate) -> TrialRecords:
    trials = [
        (trial, record)
        for record in state.jobs
        if isinstance(trial := record.job, Trial)
        and trial.candidate == candidate.id
        and record.end
        and not is_sealed(state, record)
    ]
    return sorted(trials, key=lambda pair: pair[0].task)


def _trials_of_task(state: RunState, candidate: Candidate, task: str) -> TrialRecords:
    trials = _trials(state, candidate)
    if found := [(trial, record) for trial, record in trials if trial.task == task]:
        return found
    if state.verdict is None and task in state.plan.held_out and task not in state.plan.tasks:
        raise InputError(f"'{task}' is held out, and stays sealed until the verdict. Name a search task.")
    if not trials:
        raise InputError(f"{candidate.id} has no trials. Leave out --task, or name another candidate.")
    raise InputError(f"{candidate.id} has no trial of '{task}'. {suggest(task, {t.task for t, _ in trials})}")


def _outcome(state: RunState, record: JobRecord, scores: dict[int, float]) -> list[str]:
    assert record.end
    score = score_text(state, scores[record.number]) if record.number in scores else "no score"
    usd, seconds = record.nominal
    return [score, money(usd), duration(seconds)]


def _print(title: str, sections: Sections) -> None:
    console = Console()

    def line(text: str, style: str = "") -> None:
        # Through rich only for colour: it would expand the tabs of a diff that is piped on.
        if style and console.is_terminal:
            console.print(Text(plain(text), style), soft_wrap=True)
        else:
            say(text)

    first, *rest = title.split("\n")
    line(first, "bold")
    for text in rest:
        line(text)
    for heading, text in sections:
        line(f"\n== {heading} ==", "bold blue")
        for each in text.replace("\r\n", "\n").removesuffix("\n").split("\n"):
            styles = (style for start, style in _DIFF_STYLES.items() if each.startswith(start))
            line(each, next(styles, "") if heading == DIFF else "")
    line("")

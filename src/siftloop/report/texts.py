"""A run's long texts, by key: `change/c7`, `total/c7` (against the start), `vote/JOB` and `trace/JOB`.

The live page asks for one at a time. A file holds as many as fit, those that matter most first, and with
them each candidate's digest as `failures/c7`.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import msgspec

from siftloop.core.excerpt import shorten
from siftloop.core.jobs import Voted
from siftloop.core.phrases import count
from siftloop.core.search import Candidate
from siftloop.core.state import JobRecord, RunState
from siftloop.core.trace import Trace
from siftloop.report.digest import Digests
from siftloop.report.trials import Sections, is_sealed, trace_sections
from siftloop.store.folder import RunFolder
from siftloop.store.journal import Journal

DIFF = "Diff"
MOST_DIFF_CHARS = 200_000
MOST_SECTION_CHARS = 20_000
MOST_TRACES = 3000
MOST_TRACE_BYTES_READ = 60_000_000
DIFFS_AT_ONCE = 100

KeyedTexts = Iterator[tuple[str, Sections]]


def find_text(folder: RunFolder, key: str) -> Sections | None:
    """One text, uncut. `key` comes from a request, so it is only ever looked up."""
    state = folder.state()
    kind, _, name = key.partition("/")
    if kind in ("change", "total") and (candidate := state.search.by_id.get(name)):
        return next(_changes(folder, state, kind, [candidate]))[1]
    if not (name.isdecimal() and len(name) < 12 and int(name) < len(state.jobs)):
        return None
    record = state.jobs[int(name)]
    if kind == "vote":
        return _vote(record)
    if kind == "trace" and not is_sealed(state, record):
        return trace_sections(state, record, read_job_trace(folder, record))
    return None


def read_job_trace(folder: RunFolder, record: JobRecord) -> Trace:
    return folder.trace(record.end.trace if record.end else None)


def pack_texts(folder: RunFolder, state: RunState, room: int) -> tuple[dict[str, msgspec.Raw], str]:
    """The texts that fit in `room` bytes, and a sentence on what did not."""
    candidates = _by_importance(state)
    rank = {candidate.id: number for number, candidate in enumerate(candidates)}
    votes = sorted(state.search.votes, key=lambda vote: min(rank[vote.first], rank[vote.second]))
    traced = _traced_jobs(state, candidates)
    scored = {candidate for candidate, _ in state.held_out} if state.verdict else ()
    tried = [candidate.id for candidate in candidates if candidate.trials or candidate.id in scored]
    changes = chain(
        _changes(folder, state, "total", candidates[:1]), _changes(folder, state, "change", candidates)
    )
    reasons = ((f"vote/{vote.job}", _vote(state.jobs[vote.job])) for vote in votes)
    packed: dict[str, msgspec.Raw] = {}
    missing = []
    with folder.reading() as journal:
        for entries, total, share, what in (
            (_cut(changes), len(candidates) + 1, 0.45, "diffs"),
            (_digests(journal, state, tried), len(tried), 0.2, "digests of failures"),
            (_cut(reasons), len(votes), 0.35, "reasons for votes"),
            (_cut(_traces(journal, state, traced)), len(traced), 1.0, "traces"),
        ):
            part = dict(_fitting(entries, share * room))
            packed |= part
            room -= sum(len(key) + len(text) + 4 for key, text in part.items())
            if len(part) < total:
                missing.append(f"{total - len(part):,} of {total:,} {what}")
    if not missing:
        return packed, ""
    return packed, (
        f"Left out to keep this file small: {', '.join(missing)}. The best candidate's come first, and all "
        "scores and costs are here. The commands siftloop view and siftloop show have everything."
    )


def script_json(value: object) -> bytes:
    """JSON that cannot end the script element that it stands in."""
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")


def _cut(texts: KeyedTexts) -> KeyedTexts:
    for key, sections in texts:
        yield key, [(title, _cut_section(title, text)) for title, text in sections]


def _cut_section(title: str, text: str) -> str:
    return _cut_diff(text) if title == DIFF else shorten(text, MOST_SECTION_CHARS)


def _cut_diff(diff: str) -> str:
    """Only the longest files are cut, each at the end of a line, so that every file is still named."""
    if len(diff) <= MOST_DIFF_CHARS:
        return diff
    files = re.split(r"(?m)^(?=diff --git )", diff)
    room, most = MOST_DIFF_CHARS, MOST_DIFF_CHARS
    for done, size in enumerate(sorted(map(len, files))):
        if size > (most := room // (len(files) - done)):
            break
        room -= size
    return "".join(_cut_file(file, most) for file in files)


def _cut_file(diff: str, most: int) -> str:
    header = diff.find("\n@@")
    if len(diff) <= most or header < 0:
        return diff
    kept = diff.rfind("\n", 0, max(most, header + 1)) + 1
    lines = diff.count("\n", kept)
    return f"{diff[:kept]}[... {count(lines, 'line')} left out ...]\n"


def _digests(journal: Journal, state: RunState, candidates: Sequence[str]) -> Iterator[tuple[str, object]]:
    digests = Digests(journal, state)
    for number, candidate in enumerate(candidates):
        # The first two are the pick and the start, which no report should lack.
        if number >= 2 and (digests.traces_read > MOST_TRACES or digests.bytes_read > MOST_TRACE_BYTES_READ):
            return
        yield f"failures/{candidate}", digests.of(candidate)


def _fitting(entries: Iterator[tuple[str, object]], room: float) -> Iterator[tuple[str, msgspec.Raw]]:
    for key, value in entries:
        encoded = script_json(value)
        room -= len(key) + len(encoded) + 4
        if room < 0:
            return
        yield key, msgspec.Raw(encoded)


def _by_importance(state: RunState) -> list[Candidate]:
    search = state.search
    best, start = search.by_id[state.pick], search.by_id[state.baseline]
    ancestors = filter(best.descends_from, reversed(search.candidates))
    others = sorted(search.candidates, key=lambda candidate: -len(candidate.trials))
    return list(dict.fromkeys([best, start, *ancestors, *others]))


def _traced_jobs(state: RunState, candidates: Sequence[Candidate]) -> list[JobRecord]:
    rank = {candidate.id: number for number, candidate in enumerate(candidates)}
    born = {candidate.job: candidate.id for candidate in candidates}
    born |= {
        record.number: born[job] for job, tries in state.tries.items() if job in born for record in tries
    }
    owned = [
        (record.job.kind != "verdict", rank[owner], record.number)
        for record in state.jobs
        if (owner := getattr(record.job, "candidate", None) or born.get(record.number))
        and record.end
        and not is_sealed(state, record)
    ]
    return [state.jobs[number] for *_, number in sorted(owned)]


def _changes(folder: RunFolder, state: RunState, kind: str, candidates: Sequence[Candidate]) -> KeyedTexts:
    for first in range(0, len(candidates), DIFFS_AT_ONCE):
        batch = candidates[first : first + DIFFS_AT_ONCE]
        pairs = {
            candidate.id: (base.commit, candidate.commit)
            for candidate in batch
            if (base := candidate.parent if kind == "change" else state.search.start)
            and base.commit
            and candidate.commit
        }
        diffs = dict(zip(pairs, folder.archive.diffs(list(pairs.values())), strict=True))
        for candidate in batch:
            sections = [(DIFF, diffs.get(candidate.id, ""))]
            if kind == "change":
                sections[:0] = [("Rejected", candidate.reason or ""), ("Rationale", candidate.rationale)]
            yield f"{kind}/{candidate.id}", [(title, text) for title, text in sections if text]


def _vote(record: JobRecord) -> Sections:
    vote = record.end and record.end.result
    return [("Reasoning", vote.reasoning)] if isinstance(vote, Voted) else []


def _traces(journal: Journal, state: RunState, records: Sequence[JobRecord]) -> KeyedTexts:
    """Bounded by counts and not by the clock, so that the same run always gives the same file."""
    read = 0
    for record in islice(records, MOST_TRACES):
        blob = journal.blob(record.end.trace) if record.end and record.end.trace else b"{}"
        yield f"trace/{record.number}", trace_sections(state, record, msgspec.json.decode(blob, type=Trace))
        if (read := read + len(blob)) > MOST_TRACE_BYTES_READ:
            return

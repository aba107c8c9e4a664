"""The guard: what an improver left becomes a child only if it is a real change that keeps to the rules.

Limits, graders, task lists and models live outside the agent's folder, so no child can loosen them.
"""

from pathspec import GitIgnoreSpec

from siftloop.core.config import AgentConfig
from siftloop.core.errors import SiftloopError
from siftloop.core.files import changed_files, size_of
from siftloop.core.overlay import PERSONAL, in_overlay
from siftloop.core.sandbox import File, Files
from siftloop.store.source import MOST_BYTES, MOST_FILES

NOTE = "improvement.md"
"""An improver may give its rationale in this file, which is then no part of the child."""


class RejectedError(SiftloopError):
    """Why a child is turned away before any trial."""


class UnchangedError(RejectedError):
    pass


def vet_child(parent: Files, left: Files, agent: AgentConfig) -> Files:
    """The child's files: all of the change, or `RejectedError`."""
    rules = parent.get(".gitignore", File(b"")).data.decode("utf-8-sig", "replace").splitlines()
    rules += PERSONAL if agent.cli else ()
    ignored = GitIgnoreSpec.from_lines([*rules, *(f"/{name}" for name in agent.data)])
    child = {
        name: _with_line_ends_of(parent[name], file) if name in parent else file
        for name, file in left.items()
        if name in parent or not (name == NOTE or ignored.match_file(name))
    }
    changed = changed_files(parent, child)
    if not changed:
        raise UnchangedError("It changes nothing.")
    allowed = GitIgnoreSpec.from_lines(agent.editable)
    if outside := [name for name in changed if not allowed.match_file(name)]:
        raise RejectedError(f"It changes files outside agent.editable: {', '.join(map(ascii, outside[:5]))}.")
    if agent.cli and (outside := [name for name in changed if not in_overlay(name, agent.overlaid)]):
        raise RejectedError(f"It adds files outside agent.overlay: {', '.join(map(ascii, outside[:5]))}.")
    if odd := [name for name in changed if not _is_plain(name)]:
        raise RejectedError(f"It holds a file with an unusable name: {odd[0]!a}.")
    if not child:
        raise RejectedError("It deletes every file.")
    if len(child) > MOST_FILES or size_of(child) > MOST_BYTES:
        raise RejectedError(f"It is past {MOST_BYTES // 10**6} MB or {MOST_FILES:,} files.")
    return child


def _is_plain(name: str) -> bool:
    return name.isprintable() and "\\" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def _with_line_ends_of(old: File, new: File) -> File:
    """Models write LF. A CRLF file stays CRLF, so that its diff shows only the lines that changed."""
    was_crlf = 0 < old.data.count(b"\r\n") == old.data.count(b"\n") and b"\0" not in old.data
    if not was_crlf:
        return new
    return new._replace(data=new.data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))

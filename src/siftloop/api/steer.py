"""Steering a run, whether it is going or stopped: the user's own candidates, and notes for the improver."""

import logging
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from siftloop.api.blocking import run_blocking
from siftloop.api.recorded import config_to_resume, follow_project
from siftloop.api.runtime import open_runtime
from siftloop.api.search import roles_of
from siftloop.api.status import Run, folder_of
from siftloop.api.versions import archived, read_version
from siftloop.core.errors import InputError
from siftloop.core.events import Noted
from siftloop.core.sandbox import Files
from siftloop.core.state import RunState
from siftloop.gateway.secrets import Secrets
from siftloop.store.folder import RunFolder
from siftloop.store.inbox import Steering

MOST_TEXT_CHARS = 10_000
WAIT_S = 5.0
"""A run reads its inbox several times a second, except while it sets up."""


def add(run: Run | RunFolder | Path | str, folder: Path | str, message: str = "") -> str | None:
    """Enter a folder as a candidate. Gives its id, or None if the run has yet to read its inbox.

    `message` says what was changed and why, to the improver and in the report.
    """
    target, state = _open(run)
    message = _checked(message, "message")
    config = config_to_resume(state, ['search.executor="local"'])

    async def read(_: object) -> Files:
        # With every role's key at hand, so that none of them can slip into the archive.
        async with open_runtime(config, roles_of(config), target.path) as runtime:
            files = read_version(runtime, Path(folder))
            if exposed := runtime.exposed.intersection(state.plan.held_out):
                raise InputError(
                    f"{folder} pairs the inputs of held-out tasks with their answers ({len(exposed)} of "
                    "them), which would spoil the verdict. Take your examples from search tasks, or start a "
                    "new run with --add, whose verdict leaves those tasks out."
                )
            for warning in runtime.warnings:
                logging.getLogger("siftloop.progress").info("Warning: %s", warning)
            return files

    item = archived(target, run_blocking(read), Path(folder), message, str(state.search.start.commit))
    others = [each for each in target.state().search.candidates if each.commit]
    *trees, tree = target.archive.trees([*(str(each.commit) for each in others), item.commit])
    if tree in trees:
        twin = others[trees.index(tree)].id
        raise InputError(f"{folder} has the same source as {twin}. Change it, or name another folder.")
    return target.state().steering[item.key] if _send(target, item) else None


def note(run: Run | RunFolder | Path | str, text: str) -> bool:
    """Advice for every later proposal. False if the run has yet to read it from its inbox."""
    target, _ = _open(run)
    if not (text := _checked(text, "note")):
        raise InputError("The note is empty. Say what the improver should know or try.")
    return _send(target, Noted(0.0, text, key=secrets.token_hex(8)))


def _open(run: Run | RunFolder | Path | str) -> tuple[RunFolder, RunState]:
    folder = folder_of(run)
    state = folder.state()
    if state.plan.kind != "search" or "folder" not in state.config:
        raise InputError(f"{folder.path} holds no search to steer. Name a folder that `siftloop run` wrote.")
    state.config = follow_project(state.config, folder.path)
    return folder, state


def _checked(text: str, what: str) -> str:
    if len(text) > MOST_TEXT_CHARS:
        raise InputError(f"The {what} has {len(text):,} characters. Cut it to {MOST_TEXT_CHARS:,} or fewer.")
    known, text = Secrets(os.environ), text.encode(errors="replace").decode().strip()
    for name, value in os.environ.items():
        known.variable(name, value)
    if known.scrub_text(text) != text:
        raise InputError(
            f"The {what} holds a key from your environment, which would reach the models. Remove it."
        )
    return text


def _send(run: RunFolder, item: Steering) -> bool:
    """Through the inbox, which this process drains itself if the run has stopped, or stops meanwhile."""
    try:
        run.inbox.put(item)
    except OSError as error:
        raise InputError(f"Cannot write in {run.path}: {error.strerror}.") from error
    deadline = time.monotonic() + WAIT_S
    while item.key not in run.state().steering:
        if time.monotonic() > deadline:
            return False
        if run.has_writer():
            time.sleep(0.05)
            continue
        # Another process may have been quicker to the lock.
        with suppress(InputError), run.writing() as journal:
            run.inbox.drain(run.state().steering, run.state().seconds, journal.append, journal.commit)
    return True

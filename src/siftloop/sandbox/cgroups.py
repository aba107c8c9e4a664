"""Memory and process limits by control group, where this user may make one."""

import os
from contextlib import suppress
from pathlib import Path

from siftloop.sandbox.scratch import Scratch

_ROOT = Path("/sys/fs/cgroup")


def _parents() -> tuple[Path, Path] | None:
    """Where groups with a memory limit, and with a process limit, can be made."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controller: path.lstrip("/") for _, controller, path in lines}
    if "memory" in own and "pids" in own:
        return _ROOT / "memory" / own["memory"], _ROOT / "pids" / own["pids"]
    # In version 2 a group that holds processes cannot have limited children, so ours stand beside it.
    parent = (_ROOT / own[""]).parent if own.get("") else _ROOT
    enabled = (parent / "cgroup.subtree_control").read_text().split()
    return (parent, parent) if {"memory", "pids"} <= set(enabled) else None


class Group:
    def __init__(self, memory: Path, pids: Path, processes: int) -> None:
        self._memory, self._megabytes, self._kills = memory, 0, 0
        self._is_v2 = memory == pids
        for folder in {memory, pids}:
            folder.mkdir()
        (pids / "pids.max").write_text(str(processes))
        with suppress(OSError):
            (memory / ("memory.swap.max" if self._is_v2 else "memory.swappiness")).write_text("0")
        self._events = str(memory / ("memory.events" if self._is_v2 else "memory.oom_control"))
        members = [str(folder / ("cgroup.procs" if self._is_v2 else "tasks")) for folder in (memory, pids)]
        self.enter = ["/bin/sh", "-c", 'echo 0 >"$0" && echo 0 >"$1" && shift && exec "$@"', *members]
        """The start of a command line that runs the rest inside."""

    def begin(self, megabytes: int) -> None:
        self.ran_out()  # A command must not answer for the one before it.
        if megabytes != self._megabytes:
            name = "memory.max" if self._is_v2 else "memory.limit_in_bytes"
            (self._memory / name).write_text(str(megabytes << 20))
            self._megabytes = megabytes

    def ran_out(self) -> bool:
        """Whether a process was killed for lack of memory since this was last asked."""
        with open(self._events, "rb", buffering=0) as events:
            words = events.read().split()
        counts = dict(zip(words[::2], words[1::2], strict=True))
        before, self._kills = self._kills, int(counts.get(b"oom_kill", 0))
        return self._kills > before


class Groups:
    def __init__(self, scratch: Scratch, processes: int) -> None:
        self._processes = processes
        self._tops: list[Path] = []
        with suppress(OSError):
            if parents := _parents():
                tops = [parent / scratch.name for parent in parents]
                scratch.note("cgroups", list(map(str, tops)))
                for top in set(tops):
                    top.mkdir()
                if tops[0] == tops[1]:
                    (tops[0] / "cgroup.subtree_control").write_text("+memory +pids")
                self._tops = tops

    def give_up(self) -> None:
        self._tops = []

    def make(self) -> Group | None:
        name = os.urandom(8).hex()
        return Group(self._tops[0] / name, self._tops[1] / name, self._processes) if self._tops else None

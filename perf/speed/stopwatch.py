"""Runs one command, and prints its CPU seconds, wall seconds and peak megabytes as JSON.

    python -IS stopwatch.py PATTERN COMMAND...

Unless PATTERN is empty, the clock stops at the first line of output that holds it, and the command is ended.
If what it matches is an address, that page's figures are fetched first. This is a small process of its own,
because Linux counts the memory of whatever starts a command into the command's peak.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path


def cpu_so_far(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def main(pattern, *command):
    began, early, said = time.monotonic(), None, []
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    for line in child.stdout:
        said = [*said[-20:], line[-500:]]
        if pattern and not early and (found := re.search(pattern, line)):
            if found[0].startswith("http:"):
                from urllib.request import ProxyHandler, build_opener

                build_opener(ProxyHandler({})).open(f"{found[0]}figures").read()
            early = cpu_so_far(child.pid), time.monotonic() - began
            child.terminate()
    _, status, usage = os.wait4(child.pid, 0)
    if not early and (pattern or status):
        sys.exit(f"{' '.join(command)} failed:\n{''.join(said)}")
    cpu, wall = early or (usage.ru_utime + usage.ru_stime, time.monotonic() - began)
    print(json.dumps([cpu, wall, usage.ru_maxrss / 1024]))


if __name__ == "__main__":
    main(*sys.argv[1:])

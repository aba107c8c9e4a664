"""Serves the mock model, and runs `rival_job.py` against it. Start it in a network that has only loopback.

python -m perf.speed.rival_host FOLDER PYTHON NAME CANDIDATES TASKS
"""

import os
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

from perf.speed.rival_job import PROGRAM
from tests.support.provider import Provider

_numbers = count(1)


def rewrite(_):
    program = PROGRAM.replace("return task", f"return task * {next(_numbers)} // 7")
    return f"<NAME>\nscale\n</NAME>\n<DESCRIPTION>\nScale it.\n</DESCRIPTION>\n```python\n{program}```"


if __name__ == "__main__":
    folder, python, name, *size = sys.argv[1:]
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network has more than loopback.")
    with Provider(rewrite) as provider:
        job = [python, "-P", Path(__file__).with_name("rival_job.py"), name, provider.url, *size]
        env = {"PATH": f"{Path(python).parent}:{os.defpath}", "HOME": folder, "LANG": "C.UTF-8"}
        done = subprocess.run(job, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    if done.returncode:
        sys.exit(done.stdout[-2000:] + done.stderr[-2000:])

"""What the model can do. A tool's docstring is its description."""

import inspect
import shlex
import subprocess


def run(command):
    """Run a shell command in the repository, to read, edit or test."""
    done = subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace", timeout=120)
    return f"{done.stdout}{done.stderr}"[-8000:] + f"\n[status {done.returncode}]"


def install(package):
    """Install a Python package into the repository's environment."""
    return run(f"python3 -m pip install --quiet -- {shlex.quote(package)}")


TOOLS = {tool.__name__: tool for tool in (run, install)}
DESCRIPTIONS = [
    {
        "name": name,
        "description": tool.__doc__,
        "input_schema": {
            "type": "object",
            "properties": {parameter: {"type": "string"} for parameter in inspect.signature(tool).parameters},
        },
    }
    for name, tool in TOOLS.items()
]


def call(name, arguments):
    try:
        return TOOLS[name](**arguments)
    except (KeyError, TypeError, subprocess.TimeoutExpired) as error:
        return f"Error: {error!r}"

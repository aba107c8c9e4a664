"""The changes that the stand-in can make to the example's agent. Only trials tell what each is worth."""

from typing import NamedTuple

from siftloop.demo.stand_in.chat import Use
from siftloop.demo.stand_in.coder import CUT_OFF

CHOICE = "<choice>"


class Edit(NamedTuple):
    rationale: str
    old: str
    new: str
    choices: tuple[str, ...] = ("",)
    """What may stand for `CHOICE` in `new`."""
    path: str = "main.py"
    also: tuple[Use, ...] = ()
    """Further tool calls that belong to it."""
    symptom: str = ""
    """The text in the evidence that calls for it."""
    appeal: float = 0.0
    """What the judge makes of it on sight, rightly or not."""

    @property
    def headline(self) -> str:
        return self.rationale.partition("\n")[0]

    @property
    def versions(self) -> list[str]:
        return [self.new.replace(CHOICE, choice) for choice in self.choices]

    def is_in(self, source: str) -> bool:
        return any(version in source for version in self.versions)


_EXAMPLES_PY = '''\
"""Runs the examples in a stub's docstring against the code that replaced it."""

import subprocess
import sys
from pathlib import Path

RUNNER = "import doctest, sys, {0}; doctest.run_docstring_examples(sys.argv[1], vars({0}))"


def failed_examples(file: Path, stub: str) -> str:
    examples = "".join(stub.split('"""')[1:2])
    command = [sys.executable, "-B", "-c", RUNNER.format(file.stem), examples]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=20)
    return ran.stdout + ran.stderr
'''
_IMPORT = "from examples import failed_examples\n"
_RETRY = """\
    file.write_text(extract_code(reply))
    for _ in range(<choice>):
        failure = failed_examples(file, stub)
        if not failure:
            break
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": f"That failed. Fix it.\\n{failure}"})
        reply = ask(prompt, messages)
        print(reply)
        file.write_text(extract_code(reply))
"""

REMEDIES = (
    Edit(
        "Send the whole task.\n\nThe model says that its instructions are cut off, and the failing tests "
        "check a rule that stands past the agent's limit of 250 characters.",
        old="MAX_TASK_CHARS = 250\n",
        new="MAX_TASK_CHARS = <choice>\n",
        choices=("2000", "4000", "8000", "16_000"),
        symptom=CUT_OFF,
        appeal=1.5,
    ),
    Edit(
        "Take the solution from the reply, not its first code block.\n\nSome replies open with a usage "
        "example, and saving that one fails with a NameError.",
        old="return blocks[0] if blocks else reply",
        new="return <choice>",
        choices=(
            "blocks[-1] if blocks else reply",
            "max(blocks, key=len, default=reply)",
            'next((block for block in blocks if "def " in block), reply)',
        ),
        symptom="NameError",
        appeal=1.0,
    ),
    Edit(
        "Run the stub's example, and send any failure back to the model.\n\nSome solutions return None, "
        "which that example would have caught.",
        old="    file.write_text(extract_code(reply))\n",
        new=_RETRY,
        choices=("1", "2", "3"),
        also=(
            ("write", {"path": "examples.py", "content": _EXAMPLES_PY}),
            ("edit", {"path": "main.py", "old": "from model", "new": f"{_IMPORT}from model"}),
        ),
        symptom="AssertionError: None != ",
        appeal=2.0,
    ),
)

HUNCHES = (
    Edit(
        "Tell the model that it is an expert, so that it takes more care.",
        path="prompt.md",
        old="a Python programmer",
        new="<choice> Python programmer",
        choices=("an expert", "a meticulous", "a world-class"),
        appeal=0.5,
    ),
    Edit(
        "Remind the model of edge cases, which is where solutions tend to fail.",
        path="prompt.md",
        old="Complete the file",
        new="<choice> Complete the file",
        choices=("Think about edge cases first.", "Mind empty inputs and boundaries."),
        appeal=0.5,
    ),
    Edit(
        "Log which file is being solved, to make failures easier to study.",
        old="    stub = file.read_text()\n",
        new='    print("<choice>", file, file=sys.stderr)\n    stub = file.read_text()\n',
        choices=("Solving", "Working on"),
    ),
    Edit(
        "Send only the task's opening paragraph, so that details do not distract the model.",
        old="sys.stdin.read()[",
        new='sys.stdin.read().split("\\n\\n")[1][',
        appeal=-1.0,
    ),
    Edit(
        "Look for code only near the start of a reply, since the rest is commentary.",
        old='(.*?)```", reply,',
        new='(.*?)```", reply[:150],',
        appeal=0.3,
    ),
    Edit(
        "Refuse to go on when the prompt is empty.",
        old="    messages = [",
        new='    if not prompt.strip()\n        sys.exit("The prompt is empty.")\n    messages = [',
        appeal=-3.0,
    ),
)

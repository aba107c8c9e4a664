"""The stand-in as improver: it reads the source and the evidence, makes one change, and says why."""

import re

from siftloop.core.tasks import Message
from siftloop.demo.stand_in.chat import Use, calls, says, text_of, whim
from siftloop.demo.stand_in.edits import HUNCHES, REMEDIES, Edit

READ_SOURCE: Use = ("shell", {"command": "cat main.py prompt.md"})
READ_EVIDENCE: Use = (
    "shell",
    {"command": "grep -rhE 'Error|FAILED|cut off' /evidence/trials | cut -c 1-200 | sort -u | head -60"},
)
CHANCE_OF_DIAGNOSIS = 0.55
CHANCE_OF_NO_EDIT = 0.1


def reply(messages: list[Message]) -> Message:
    own = [message for message in messages if message["role"] == "assistant"]
    results = [text_of(message) for message in messages if message["role"] == "tool"]
    if not own:
        return calls("I will read the agent, and how it failed.", READ_SOURCE, READ_EVIDENCE)
    if len(own) > 1:
        return says(text_of(own[-1]))
    source, evidence = results
    chance = whim(messages)
    brief = next(text_of(message) for message in messages if message["role"] == "user")
    tried = "".join(re.findall(r".*(?:a change to this very agent|does not start).*", brief))
    diagnosed = [edit for edit in _untried(REMEDIES, source, tried) if edit.symptom in evidence]
    glaring = not any(edit.is_in(source) for edit in REMEDIES)
    if diagnosed and (glaring or chance.random() < CHANCE_OF_DIAGNOSIS):
        edit = chance.choice(diagnosed)
    elif (hunches := _untried(HUNCHES, source, tried)) and chance.random() >= CHANCE_OF_NO_EDIT:
        edit = chance.choice(hunches)
    else:
        return says("The agent should check its answers more carefully.")
    change = {"path": edit.path, "old": edit.old, "new": chance.choice(edit.versions)}
    return calls(edit.rationale, ("edit", change), *edit.also)


def _untried(edits: tuple[Edit, ...], source: str, tried: str) -> list[Edit]:
    return [
        edit for edit in edits if edit.old in source and not edit.is_in(source) and edit.headline not in tried
    ]

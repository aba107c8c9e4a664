"""The stand-in as judge. It knows some changes on sight, misjudges a few, and is a little erratic."""

import json
import re

from siftloop.core.tasks import Message
from siftloop.demo.stand_in.chat import says, text_of, whim
from siftloop.demo.stand_in.edits import HUNCHES, REMEDIES

NOISE = 0.8
_FILE = re.compile(r"^## .+? in agent ([AB])\n(`+)\n(.*?\n)\2$", re.MULTILINE | re.DOTALL)


def reply(messages: list[Message]) -> Message:
    files = _FILE.findall(text_of(messages[-1]))
    chance = whim(messages)
    seen, appeal = {}, {}
    for agent in "AB":
        source = "".join(text for owner, _, text in files if owner == agent)
        seen[agent] = [edit for edit in (*REMEDIES, *HUNCHES) if edit.is_in(source)]
        appeal[agent] = sum(edit.appeal for edit in seen[agent]) + chance.gauss(0, NOISE)
    differences = [
        f"Only {agent} has this change: {edit.headline}"
        for agent, other in ("AB", "BA")
        for edit in seen[agent]
        if edit not in seen[other]
    ]
    reasoning = " ".join(differences) or "I see little between them."
    return says(json.dumps({"reasoning": reasoning, "ranking": sorted(appeal, key=lambda a: -appeal[a])}))

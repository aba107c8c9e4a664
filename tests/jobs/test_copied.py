import json

import pytest

from siftloop.core.sandbox import File
from siftloop.core.tasks import Task
from siftloop.jobs.copied import copied_tasks


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize(
    "texts",
    [
        ("My card was charged twice.\nWhy is that?", "Where is my parcel now?"),
        ("Où est passé mon colis déjà payé ?", "Ma carte a été débitée deux fois."),
        ("荷物はいつ届きますか", "カードで二回請求されました"),
    ],
)
def test_a_copied_task_is_found_in_any_script_and_behind_escapes(texts, escaped):
    tasks = [Task(id=f"t{number}", instruction=text) for number, text in enumerate(texts)]
    examples = File(json.dumps(texts[:1], ensure_ascii=escaped).encode())
    assert copied_tasks(tasks, {"examples.json": examples}, {}) == ("t0",)

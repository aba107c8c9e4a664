import pytest

import siftloop
from tests.support.project import make_project


@pytest.mark.parametrize(
    ("group", "warning"),
    [(False, None), ("customer", "40 held-out tasks, in 20 related groups, are too few")],
)
def test_a_tolerance_that_the_held_out_tasks_cannot_confirm_is_named_for_free(tmp_path, group, warning):
    rows = "".join(f"{n}+1,{n + 1},customer-{n // 2}\n" for n in range(80))
    make_project(
        tmp_path,
        search={"objective": "cost", "strategy": "race", "tolerance": 0.1},
        tasks={"columns": {"group": group}},
        files={"tasks.csv": f"input,expected,customer\n{rows}"},
    )
    told = [text for text in siftloop.check().warnings if "search.tolerance = 0.1" in text]
    assert [warning in text for text in told] == [True] * bool(warning)

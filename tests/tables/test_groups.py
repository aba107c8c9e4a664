import json

import pytest

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.tasks.split import split_tasks, tasks_digest


def lines(rows):
    return "".join(json.dumps({"id": str(n), "expected": "x", **row}) + "\n" for n, row in enumerate(rows))


def split(loaded):
    return split_tasks(loaded.tasks, loaded.others, TasksConfig(path="t"))


def chat(n):
    turns = [f"My parcel number {n // 3} is late", "Since when?", "Monday", "Sorry", "And now?"]
    return [
        {"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns[: 1 + n % 3 * 2])
    ]


RELATED = {
    "customer_id": lambda n: {"input": f"q{n}", "customer_id": n // 3},
    "threadid": lambda n: {"input": f"q{n}", "ThreadID": f"t{n // 3}"},
    "meta.user_id": lambda n: {"input": f"q{n}", "meta": {"user_id": n // 3}},
    "article_id": lambda n: {"input": f"q{n}", "article_id": n // 3},
    "punctuation": lambda n: {"input": f"What's plan {n // 3}" + ["?", " !", "。"][n % 3]},
    "opening": lambda n: {"input": chat(n)},
}


@pytest.mark.parametrize("reason", RELATED)
async def test_related_rows_stay_on_one_side(load, reason):
    loaded = load(lines(map(RELATED[reason], range(60))))
    result = split(loaded)
    assert not {int(n) // 3 for n in result.search} & {int(n) // 3 for n in result.held_out}
    assert (len(result.groups), len(set(result.groups.values())), len(result.held_out)) == (60, 20, 30)
    [note] = (await loaded.benchmark.prepare(loaded.tasks, None)).warnings
    assert reason in note and "60 rows make 20 groups" in note


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"input": f"q{n}", "category_id": n % 20},
        lambda n: {"input": f"q{n}", "shop_id": n % 4},
        lambda n: {"input": f"q{n}", "answer_no_id": n % 20},
        lambda n: {"input": f"q{n}", "dept_id": n % 20, "expected": f"dept {n % 20}"},
        lambda n: {"input": f"q{n}", "user_id": "anonymous" if n else 7},
        lambda n: {"input": f"q{n}", "customer_id": 1},
        lambda n: {"input": "x" + f"{n:06b}".replace("0", "(").replace("1", ")")},
    ],
)
def test_unrelated_rows_stay_apart(load, row):
    assert split(load(lines(map(row, range(60))))).groups == {}


def test_the_user_decides_otherwise_and_the_digest_stays(load):
    table = lines({"input": f"q{n}", "customer_id": n // 3, "shop": n // 6} for n in range(60))
    guessed, named, off = (load(table, columns=keys) for keys in ({}, {"group": "shop"}, {"group": False}))
    assert [len(set(split(each).groups.values())) for each in (guessed, named, off)] == [20, 10, 0]
    assert tasks_digest(guessed.tasks) == tasks_digest(off.tasks)
    with pytest.raises(InputError, match="no column 'shops'"):
        load(table, columns={"group": "shops"})


def test_a_second_table_is_grouped_like_the_first(load, tmp_path):
    (tmp_path / "test.csv").write_text("id,input,expected,customer\na,new,x,0\nb,newer,x,99\n")
    result = split(load(lines({"input": f"q{n}", "customer": n // 3} for n in range(9)), holdout="test.csv"))
    assert result.held_out == ("b",) and "1 of 2" in result.warnings[0]

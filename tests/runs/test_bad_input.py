import pytest

from siftloop.cli.main import main
from tests.support.project import adder, make_project
from tests.support.provider import KEY, Provider


@pytest.fixture(scope="module")
def provider():
    with Provider(adder) as provider:
        yield provider


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("agent.path=nowhere", "nowhere is not a folder"),
        ("search.budgte_usd=3", "Did you mean 'budget_usd'"),
        ("search.budget_usd=", "no budget"),
        ("search.strategy=rase", "Did you mean 'race'"),
        ('agent.command=["no-such-program"]', "agent does not start"),
        ('agent.command=["python3", "main.py"]', "{agent}"),
        ('improver.command=["no-such-program"]', "improver does not start"),
        ("improver.guidance=none.md", "none.md"),
        ("tasks.path=empty.csv", "empty.csv"),
        ("models.agent.api_key_env=UNSET_VARIABLE", "UNSET_VARIABLE"),
        ("models.agent.price=", "price"),
        ("models.agent.api_key_env=PASTED_KEY", "holds one of your keys"),
    ],
)
def test_bad_input_is_named_before_anything_is_spent_or_written(
    tmp_path, provider, capsys, monkeypatch, change, words
):
    monkeypatch.setenv("PASTED_KEY", KEY)
    config = make_project(
        tmp_path, provider, files={"empty.csv": "input,expected\n", "agent/k.py": repr(KEY)}
    )
    assert main(["run", str(config), "--out", str(tmp_path / "run"), "--set", change]) == 2
    assert words in capsys.readouterr().err
    assert not provider.requests
    assert not (tmp_path / "run").exists()


def test_a_free_run_needs_an_end(tmp_path, capsys):
    config = make_project(tmp_path, search={"max_proposals": None})
    assert main(["run", str(config), "--out", str(tmp_path / "run")]) == 2
    assert "max_proposals" in capsys.readouterr().err


def test_a_paid_judge_alone_is_no_end(tmp_path, provider, capsys):
    search = {"max_proposals": None, "strategy": "best-of-n"}
    config = make_project(tmp_path, search=search, models={"judge": provider.model()})
    assert main(["check", str(config)]) == 2
    assert "max_proposals" in capsys.readouterr().err


def test_a_folder_in_use_is_left_alone(tmp_path, capsys):
    config = make_project(tmp_path, files={"run/notes.txt": "mine"})
    assert main(["run", str(config), "--out", str(tmp_path / "run")]) == 2
    assert "not empty" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["notes.txt"]

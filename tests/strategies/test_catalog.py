import pytest

from siftloop.core.config import SearchConfig
from siftloop.core.errors import InputError
from siftloop.strategies.catalog import make_strategy
from siftloop.strategies.common import choose_evidence
from tests.support.searches import History

OWN = """
from siftloop.core.config import Section
from siftloop.strategies.uniform import Uniform

class Mine(Uniform):
    class Settings(Section):
        patience: int = 1

    def __init__(self, settings):
        self.patience = settings.patience
"""


def test_a_users_class_beside_the_configuration_reads_the_custom_table(tmp_path):
    (tmp_path / "own_strategy.py").write_text(OWN)
    config = SearchConfig(strategy="own_strategy:Mine", custom={"patience": 7})
    assert make_strategy(config, tmp_path).patience == 7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"strategy": "sfit"}, "Did you mean 'sift'"),
        ({"strategy": "sift", "sift": {"evaluate_evry": 2}}, "Did you mean 'evaluate_every'"),
        ({"strategy": "sift", "dgm": {"threshold": 40}}, "search.dgm.threshold must be less"),
        ({"strategy": "hgm", "objective": "cost"}, "use race"),
        ({"strategy": "pathlib:Path"}, "is no strategy"),
        ({"strategy": "siftloop.strategies.uniform:Uniform", "custom": {"a": 1}}, "has no settings"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        make_strategy(SearchConfig(**keys))


def test_evidence_is_a_few_failures_and_a_pass_from_the_nearest_that_failed():
    past = History(8)
    state, rng = past.state, past.state.rng()
    start = past.trials("c0", [1, 1, 0, 0, 0, 0, 0, 0.5])
    *failures, passed = choose_evidence(state, state.start, rng)
    assert len(set(failures) & set(start[2:])) == 4 and passed in start[:2]

    child = state.by_id[past.child("c0")]
    own = past.trials(child.id, [1])
    *failures, passed = choose_evidence(state, child, rng)
    assert len(set(failures) & set(start[2:])) == 4 and [passed] == own
    assert choose_evidence(state, child, rng, shown={"t1", "t2"}) == (start[2], start[1])

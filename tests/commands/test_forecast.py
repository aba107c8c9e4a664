import pytest

import siftloop
from tests.support.project import make_project


@pytest.mark.parametrize(
    ("strategy", "key", "value", "most"),
    [("sift", "expansions", 30, 30), ("dgm", "generations", 5, 10), ("hgm", "evaluations", 32, 8)],
)
def test_a_strategys_own_limit_bounds_the_forecast(tmp_path, strategy, key, value, most):
    make_project(
        tmp_path, rows=12, search={"strategy": strategy, strategy: {key: value}, "max_proposals": 99}
    )
    ahead = siftloop.check().forecast
    assert (ahead.candidates, ahead.limited_by) == ((most, most), f"search.{strategy}.{key}")

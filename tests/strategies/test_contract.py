import pytest

from siftloop.strategies.catalog import BUILT_IN
from siftloop.testing import StrategyContract


class TestBuiltIn(StrategyContract):
    @pytest.fixture(params=BUILT_IN)
    def settings(self, request):
        return {"strategy": request.param}

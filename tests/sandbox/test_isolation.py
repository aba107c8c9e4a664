import pytest

from siftloop.testing import IsolationContract
from tests.support.boxes import PODMAN


@pytest.mark.parametrize("kind", ["bubblewrap", PODMAN])
class TestBuiltIn(IsolationContract):
    pass

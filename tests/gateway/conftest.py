from contextlib import AsyncExitStack

import pytest

from tests.support.gateway import open_job


@pytest.fixture
async def start():
    """Opens a provider, a gateway and one job's session, as `open_job` does, until the test ends."""
    async with AsyncExitStack() as stack:
        yield lambda *args, **settings: stack.enter_async_context(open_job(*args, **settings))

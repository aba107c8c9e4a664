"""Tests that download things. They may run an agent's code, so by default they get the public web alone."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Literal

from siftloop.core.sandbox import Box, Exit, Sandbox
from siftloop.environments.indexes import Indexes
from siftloop.environments.proxy import PackageProxy
from siftloop.transport.proxy import AllowedHosts

Reach = Literal["none", "web", "open"]
"""`web` is public hosts and `sandbox.allow_hosts`, through a proxy: not this machine, nor its neighbours."""


async def exec_reaching(
    reach: Reach,
    box: Box,
    sandbox: Sandbox,
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout_s: float,
    user: str | None,
) -> tuple[Exit, set[str]]:
    """How the command ended, and the hosts that the proxy refused or could not reach."""
    run = partial(box.exec, argv, timeout_s=timeout_s, user=user)
    if reach != "web":
        return await run(env=env, network=reach), set()
    indexes, allowed = Indexes(), sandbox.config.allow_hosts
    indexes.hosts, indexes.logins = [], {}  # Only an installer gets the user's private indexes.
    variables = AllowedHosts(allowed).variables("tests")
    variables = {name: value.replace("{gateway}", box.gateway) for name, value in variables.items()}
    async with aclosing(PackageProxy(indexes, allowed)) as proxy:
        return await run(env={**env, **variables}, network=proxy.accept), proxy.down | proxy.blocked

"""The web for a published benchmark's tasks: through a proxy, and never this machine or its neighbours."""

import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Literal

from yarl import URL

from siftloop.core.sandbox import Box, Downloads, Exit, Mount, Sandbox
from siftloop.environments.indexes import Indexes
from siftloop.environments.proxy import PackageProxy
from siftloop.transport.proxy import AllowedHosts

Reach = Literal["none", "web", "open"]
"""`web` is public hosts and `sandbox.allow_hosts`, through a proxy."""


def downloads_from(public_hosts: frozenset[str] | None) -> tuple[Downloads, tuple[Mount, ...]]:
    """Those hosts, and the user's pip and npm indexes that need no login. The mounts are certificates."""
    indexes = Indexes()
    mounts, env = indexes.for_agent(lambda url: url.host not in indexes.logins)
    urls = map(URL, re.findall(r"https?://\S+", " ".join(env.values())))
    return Downloads(public_hosts, tuple(f"{url.host_subcomponent}:{url.port}" for url in urls), env), mounts


async def exec_reaching(
    reach: Reach | Downloads,
    box: Box,
    sandbox: Sandbox,
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout_s: float,
    user: str | None,
    among_services: bool = False,
) -> tuple[Exit, set[str]]:
    """How the command ended, and the hosts that the proxy refused or could not reach."""
    run = partial(box.exec, argv, timeout_s=timeout_s, user=user)
    if reach == "none" or reach == "open":
        return await run(env=env, network=reach), set()
    downloads = reach if isinstance(reach, Downloads) else Downloads()
    indexes, allowed = Indexes(), [*sandbox.config.allow_hosts, *downloads.own_hosts]
    indexes.hosts, indexes.logins = [], {}  # Only an installer gets the user's private indexes.
    variables = AllowedHosts(allowed).variables(token := secrets.token_hex(16))
    variables = {name: value.replace("{gateway}", box.gateway) for name, value in variables.items()}

    async def only() -> Collection[str] | None:
        return downloads.public_hosts

    async with aclosing(PackageProxy(indexes, allowed, only, token if among_services else None)) as proxy:
        done = await run(env={**downloads.env, **env, **variables}, network=proxy.accept)
        return done, proxy.down | proxy.blocked

"""Telling the public web from this machine and its neighbours."""

import asyncio
import socket
from collections.abc import Collection, Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from siftloop.transport.http import proxy_for

_PRIVATE = tuple(
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.168.0.0/16", "224.0.0.0/3", "::/3", "fc00::/6"),
    )
)


async def public_routes(url: URL, only: Collection[str] | None, environ: Mapping[str, str]) -> list[URL]:
    """`url` at each address that was checked, so that a second look-up cannot lead elsewhere.

    Empty unless it is public and among `only`. Raises `OSError` for a name that cannot be looked up.
    """
    host, is_relayed = url.raw_host or "", proxy_for(url, environ)
    if url.port not in (80, 443) or (only is not None and host not in only):
        return []
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
    except OSError:
        if is_relayed:
            return [url]
        raise
    if not all(_is_public(str(each[4][0])) for each in found):
        return []
    return [url] if is_relayed else [url.with_host(str(each[4][0])) for each in found]


def _is_public(address: str) -> bool:
    parsed = ip_address(address)
    if any(parsed in network for network in _PRIVATE):
        return False
    with suppress(OSError), socket.socket(socket.AF_INET if parsed.version == 4 else socket.AF_INET6) as own:
        own.bind((address, 0))  # Only this machine's own addresses can be bound.
        return False
    return True

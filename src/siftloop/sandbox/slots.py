"""The places in which bubblewrap is started."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import NamedTuple

from siftloop.sandbox import process
from siftloop.sandbox.cgroups import Groups
from siftloop.sandbox.launch import Launcher
from siftloop.sandbox.namespaces import Namespaces
from siftloop.sandbox.scratch import MARK, Scratch
from siftloop.transport.listener import Listener


class PrivateNetwork(NamedTuple):
    options: list[str]
    """For `nsenter`."""
    listener: Listener


class Slot(NamedTuple):
    """A launcher, its cgroup and perhaps a network. They are dear to make, so commands take turns."""

    launcher: Launcher
    listener: Listener | None


class Slots:
    """All that it makes for reuse is closed by `owner`. `listener` is the gateway's, on the host."""

    def __init__(
        self,
        bwrap: str,
        nsenter: str,
        scratch: Scratch,
        processes: int,
        listener: Listener,
        owner: AsyncExitStack,
    ) -> None:
        self._bwrap, self._nsenter, self._mark = bwrap, nsenter, {MARK: scratch.name}
        self._groups = Groups(scratch, processes + 3)  # And the launcher, bwrap and init.
        self._listener, self._closing = listener, owner
        self._idle: defaultdict[bool, list[Slot]] = defaultdict(list)
        self._as_root: list[str] = []

    async def guard_devices(self) -> None:
        if os.geteuid() == 0:
            self._as_root = await self._closing.enter_context(closing(Namespaces())).read_only_devices()

    def give_up_cgroups(self) -> None:
        self._idle.clear()
        self._groups.give_up()

    @asynccontextmanager
    async def lend(self, has_network: bool) -> AsyncIterator[Slot]:
        if idle := self._idle[has_network]:
            slot = idle.pop()
        else:
            slot = self.slot_in(await self.new_network(self._closing) if has_network else None, self._closing)
        try:
            yield slot
        finally:
            idle.append(slot)

    async def new_network(self, owner: AsyncExitStack) -> PrivateNetwork:
        """It has the gateway at the same port as the host does."""
        namespaces = owner.enter_context(closing(Namespaces()))
        options, bound = await namespaces.network(self._bwrap, self._listener.port)
        (listener := owner.enter_context(closing(Listener(self._listener.handler, bound)))).listen()
        return PrivateNetwork(options, listener)

    def slot_in(self, network: PrivateNetwork | None, owner: AsyncExitStack) -> Slot:
        places = self._as_root + (network.options if network else [])
        enter = [self._nsenter, *places] if places else []
        launcher = Launcher(self._groups.make(), enter, self._bwrap, self._mark)
        owner.push_async_callback(lambda: process.finish(launcher.close()))
        return Slot(launcher, network.listener if network else None)

"""Inside a container that keeps services: folders that its earlier processes cannot reach, even as root.

Only the first process may mount. It covers a folder in a mount namespace of its own, which later commands
inherit. Those also get one harmless capability more, since the kernel lets no process into the /proc
entries of one that has a capability which it lacks.
"""

import ctypes
import os

CAPABILITIES = ("SYS_ADMIN", "LEASE", "SETPCAP")
"""What the container needs for this."""
_SYS_ADMIN, _LEASE = 21, 28
_NEW_MOUNTS, _BIND_ALL, _NO_SETUID_OR_DEVICES = 0x20000, 0x5000, 0x6
_KEEP_CAPABILITIES, _DROP_FOR_GOOD, _AMBIENT, _RAISE = 8, 24, 47, 2
_CAPABILITIES_3 = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"Services cannot be kept here: {os.strerror(ctypes.get_errno())}")


def _prctl(*arguments: int) -> None:
    _check(_libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])))


def _mount(source: str, place: str, kind: bytes | None, flags: int) -> None:
    _check(_libc.mount(os.fsencode(source), os.fsencode(place), kind, ctypes.c_ulong(flags), None))


class PrivateFolders:
    def __init__(self, places: list[str]) -> None:
        self.places = places
        self._devices: dict[str, int] = {}
        for place in sorted(places):  # A mount point cannot be removed, which would take its cover along.
            _mount(place, place, None, _BIND_ALL)

    def renew(self, place: str) -> None:
        _check(_libc.unshare(_NEW_MOUNTS))
        _mount("tmpfs", place, b"tmpfs", _NO_SETUID_OR_DEVICES)
        self._devices[place] = os.stat(place).st_dev

    def are_intact(self) -> bool:
        return all(
            os.path.exists(place) and os.lstat(place).st_dev == dev for place, dev in self._devices.items()
        )

    def before_user_change(self) -> None:
        """In a command's process."""
        for capability in [_SYS_ADMIN] if self._devices else [_SYS_ADMIN, _LEASE]:
            _prctl(_DROP_FOR_GOOD, capability)
        _prctl(_KEEP_CAPABILITIES, 1)

    def after_user_change(self) -> None:
        header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_3, 0), (ctypes.c_uint32 * 6)()
        _check(_libc.capget(header, sets))
        sets[2], sets[5] = bool(self._devices) << _LEASE, 0  # The inheritable ones.
        _check(_libc.capset(header, sets))
        if self._devices:
            _prctl(_AMBIENT, _RAISE, _LEASE)

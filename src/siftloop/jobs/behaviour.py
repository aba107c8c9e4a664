"""What a strategy learns of a trial besides its score: which trials look alike."""

import hashlib
import re

import msgspec

from siftloop.core.failures import shape_of
from siftloop.core.jobs import Behaviour
from siftloop.core.trace import Trace

_VOLATILE = re.compile(r"0x[0-9a-f]+|\d[\d.:]{2,}")
"""Addresses, times and ids. A short number is more likely a code that tells two errors apart."""


def behaviour_of(trace: Trace, detail: str) -> Behaviour:
    complaint = detail or trace.stderr.strip().rpartition("\n")[2]
    wanted = trace.feedback.partition("\n")[0] if trace.expected is None else shape_of(trace.expected)
    requests = [call.request for call in trace.calls if call.model]
    return Behaviour(
        symptom=_hash([_VOLATILE.sub("", complaint[:300]), _VOLATILE.sub("9999", wanted[:300])]),
        requests=_hash(requests) if requests else "",
        answer=_hash(trace.work or trace.stdout.strip()),
        expected="" if trace.expected is None else _hash(trace.expected),
    )


def _hash(value: object) -> str:
    return hashlib.blake2s(msgspec.json.encode(value), digest_size=4).hexdigest()

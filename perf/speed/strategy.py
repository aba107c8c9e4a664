"""A plug-in strategy that buys a fixed list of jobs, one at a time. It is copied beside a configuration."""

import json
import os
import time

import siftloop as sl


class Fixed:
    """Each round is `TRIALS` trials of the start, then a proposal that is shown every task."""

    def __init__(self):
        self._jobs = None

    def next(self, state):
        self._jobs = self._jobs or self._rounds(state)
        return None if state.running else next(self._jobs, None)

    def standings(self, state):
        return sl.Standings("c0")

    def _rounds(self, state):
        for trials in json.loads(os.environ["TRIALS"]):
            for number in range(trials):
                yield sl.Trial("c0", state.tasks[number % len(state.tasks)])
            evidence = tuple(trial.job for trial in state.start.trials[-20:])
            with open("proposing.json", "w") as file:  # noqa: PTH123
                json.dump([os.getpid(), time.monotonic(), sum(os.times()[:4])], file)
            yield sl.Propose("c0", evidence, shows=tuple(state.tasks))

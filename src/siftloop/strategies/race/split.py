"""Which search tasks an improver may see. The others decide, since no child can have learnt their answers."""

from collections.abc import Collection, Iterable

from siftloop.core.search import SearchState

MOST_AT_ONCE = 300
FEWEST_UNSHOWN, UNSHOWN_SHARE = 12, 1 / 6


class TaskSplit:
    """Tasks are shown in one order, related ones together. Of the last few, only failures ever are."""

    def __init__(self, state: SearchState) -> None:
        members: dict[tuple[bool, str], list[str]] = {}
        kept = set(state.tasks)
        # A group keeps its place when its first task is dropped, or all that it fell behind would be shown.
        for task in state.planned_tasks:
            group = members.setdefault((task in state.groups, state.groups.get(task, task)), [])
            if task in kept:
                group.append(task)
        groups = [group for group in members.values() if group]
        groups = groups if len(groups) > 1 else [[task] for task in state.tasks]
        self.order = [task for group in groups for task in group]
        self.place = {task: place for place, task in enumerate(self.order)}
        self._group_of = {task: group for group in groups for task in group}
        count = len(self.order)
        self._last = self._edge(count - max(round(UNSHOWN_SHARE * count), min(count // 2, FEWEST_UNSHOWN)))
        self._proposes = state.limits.max_proposals != 0

    def showable(self, state: SearchState, share: float) -> list[str]:
        """The tasks that may be shown now: this share of them at first, and never fewer than were."""
        if not self._proposes:
            return []
        first = min(self._edge(min(int(share * len(self.order)), MOST_AT_ONCE)), self._last)
        ends = (end for end in range(self._last, first, -1) if self.order[end - 1] in state.shown)
        return self.order[: next(ends, first)] + self.revealed(state)

    def revealed(self, state: SearchState) -> list[str]:
        """Of the last few, those that were shown because the best agent failed them."""
        return [task for task in self.order[self._last :] if task in state.shown]

    def is_among_the_last(self, tasks: Iterable[str]) -> bool:
        return any(self.place[task] >= self._last for task in tasks)

    def next_step(self, shown: Collection[str], most_share: float) -> list[str]:
        """More tasks, for when the shown ones have little left to teach."""
        count, last = len(shown), min(self._last, self._edge(int(most_share * len(self.order))))
        step = min(max(len(self.order) // 6, 1), MOST_AT_ONCE)
        return self.order[count : last if count + 1.5 * step > last else self._edge(count + step)]

    def with_related(self, tasks: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(each for task in tasks for each in self._group_of[task]))

    def _edge(self, count: int) -> int:
        """The nearest place that cuts no group, with at least one task on either side if there are two."""
        if count >= len(self.order) or not self.order:
            return len(self.order)
        group = self._group_of[self.order[count]]
        return self.place[group[0]] or (len(group) if len(self.order) > 1 else 1)

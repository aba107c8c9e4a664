"""Which tasks are related, so that a gain on one is no evidence about another."""

from collections.abc import Iterable, Sequence

from siftloop.core.tasks import Task


def group_names(tasks: Sequence[Task]) -> dict[str, str]:
    """Each task's group, which is named after the first of its members' own groups."""
    own = [task.group or task.id for task in tasks]
    keys = ([name, *(f"\0{key}" for key in task.related)] for name, task in zip(own, tasks, strict=True))
    roots, names = joined(keys), dict[int, str]()
    for root, name in zip(roots, own, strict=True):
        names[root] = min(name, names.get(root, name))
    return {task.id: names[root] for task, root in zip(tasks, roots, strict=True)}


def joined(members: Iterable[Iterable[str]]) -> list[int]:
    """A number for each member, the same for all that a chain of shared keys connects."""
    parents: list[int] = []
    first: dict[str, int] = {}

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for index, keys in enumerate(members):
        parents.append(index)
        for key in keys:
            parents[root(index)] = root(first.setdefault(key, index))
    return [root(index) for index in range(len(parents))]

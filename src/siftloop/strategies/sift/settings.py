"""`[search.sift]`."""

from typing import Annotated, Literal

from pydantic import Field

from siftloop.core.config import Count, Section

Weight = Annotated[float, Field(ge=0)]
Whole = Annotated[int, Field(ge=0)]


class SiftSettings(Section):
    tasks: Count = 50
    gate_tasks: Whole = 4
    gate_passes: Whole = 1
    opponents: Count = 10
    virtual_wins: Annotated[float, Field(ge=1e-6, le=1e3)] = 0.5
    ties: Literal["dense", "average"] = "dense"
    judge_weight: Weight = 1.0
    accuracy_weight: Weight = 1.0
    visit_penalty: Weight = 1.0
    evaluate_every: Count = 1
    expansions: Count | None = None
    attempts_per_expansion: Count = 4
    expansions_at_once: Count = 4
    evaluations_at_once: Count = 2
    overlap: bool = True
    finalists: Count = 5
    pick: Literal["score", "judge", "both"] = "score"

"""The numbers that define a world, and where they are read from."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from siftloop.core.config import Count, Dollars, Positive, Section
from siftloop.core.config_file import MAX_CONFIG_MB, parse_section
from siftloop.core.errors import InputError, suggest
from siftloop.core.text_file import read_text

SHIPPED = Path(__file__).with_name("worlds")

Proportion = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[float, Field(ge=0, le=20)]
Logits = Annotated[float, Field(ge=-20, le=20)]
TaskCount = Annotated[Count, Field(le=10_000)]


class WorldSpec(Section):
    """What every world has. The judge's errors are in logits. docs/simulator.md explains each key."""

    start_score: Annotated[float, Field(gt=0, lt=1)]
    broken_share: Proportion
    judge_bias_sd: Spread
    judge_sharpness: Logits
    patch_usd: Positive
    judge_usd: Positive
    trial_usd: Positive

    search_tasks: TaskCount = 50
    held_out_tasks: TaskCount = 175
    evidence_usd: Dollars = 0.0
    check_finds: Proportion = 0.7
    order_bias: Logits = 0.0
    trial_usd_sd: Annotated[float, Field(ge=0, le=3)] = 0.0
    memorise_share: Proportion = 0.0
    reuse_share: Proportion = 0.0
    strong_judge_usd: Positive | None = None
    strong_judge_bias_sd: Spread = 0.15
    strong_judge_sharpness: Logits = 3.0
    patch_hours: Positive = 0.186
    trial_hours: Positive = 0.052
    judge_hours: Positive = 0.0042
    hours_sd: Annotated[float, Field(ge=0, le=3)] = 0.5


class SkillSpec(WorldSpec):
    """Skill and difficulty are in logits."""

    headroom: Spread
    task_sd: Spread
    step_sd: Spread
    drift: Logits
    pull: Logits
    quirk_sd: Spread


class CauseSpec(WorldSpec):
    causes: TaskCount
    skew: Spread
    mends: Count
    mend_chance: Proportion
    break_chance: Proportion
    conflict_share: Proportion
    luck: Proportion = 0.0
    telling_share: Proportion = 0.5
    stale_share: Proportion = 0.5


def shipped_worlds() -> list[str]:
    return sorted(file.stem for file in SHIPPED.glob("*.toml"))


def load_world(name_or_file: str | Path, changes: Mapping[str, Any] | None = None) -> WorldSpec:
    names = shipped_worlds()
    file = SHIPPED / f"{name_or_file}.toml" if name_or_file in names else Path(name_or_file)
    if not file.is_file():
        raise InputError(
            f"'{name_or_file}' is neither a world nor a file. {suggest(str(name_or_file), names)}"
        )
    try:
        data = tomllib.loads(read_text(file, MAX_CONFIG_MB))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}. Write each line as key = number.") from None
    kind = CauseSpec if "causes" in data else SkillSpec
    return parse_section(kind, {**data, **(changes or {})}, "world")

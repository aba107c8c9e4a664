"""What a SIA task folder implies for a configuration that does not say."""

from typing import Any

from siftloop.core.config import Config
from siftloop.core.config_file import dump_config, parse_config
from siftloop.core.errors import InputError
from siftloop.sia.benchmark.folder import TaskFolder
from siftloop.sia.benchmark.target import agent_table, meta_notes, reference_folder


def complete(config: Config) -> Config:
    task = TaskFolder(config.tasks.path)
    task.require_usable(needs_reference=not config.agent)
    data = dump_config(config)
    if task.lower_is_better(config.tasks.metric):
        data["tasks"].setdefault("lower_is_better", True)
    if isinstance(config.tasks.holdout, float | int) and not task.scores_each_sample(config.tasks.metric):
        data["tasks"]["holdout"] = 0
    is_chain = config.search.strategy == "chain"
    chain: dict[str, Any] = data.setdefault("search", {}).setdefault("chain", {}) if is_chain else {}
    if not config.agent:
        data["agent"] = agent_table(task, reference_folder(task))
        if tie := task.reference.provider_tie:
            chain.setdefault("meta", True)
            if not (is_chain and chain["meta"] and config.models.agent):
                raise InputError(
                    f"The reference agent of {task.name} is tied to {tie}, which the sandbox cannot reach. "
                    "Name a model under [models.agent] and use the chain strategy, whose Meta step adapts "
                    "it, or give an [agent] that reads OPENAI_BASE_URL."
                )
        elif task.reference.calls_a_model and not config.models.agent:
            raise InputError(
                f"The reference agent of {task.name} calls a model. Name it under [models.agent]."
            )
    if chain.get("meta") is True:
        chain["meta"] = meta_notes(task)
    return parse_config(data, config.folder, file_name=config.file_name)

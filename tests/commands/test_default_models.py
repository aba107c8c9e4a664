"""The models that the product picks or shows are ones that their providers still serve."""

import inspect
import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from genai_prices.data_snapshot import get_snapshot
from openai.types.shared import chat_model

from siftloop.api.guess_model import MODEL_BY_KEY, served_instead
from tests.support.provider import Provider

ROOT = Path(__file__).parents[2]
NAMED = re.compile(r"""name ?= ?"?((?:gpt|claude|gemini|deepseek|grok)-[\w.-]*\w)|also\."([a-z][^"]+)\"""")


def end_of(name):
    """When a model ends, by the price data and by the SDKs. Raises LookupError if it has no price."""
    seller = "openai" if "embedding" in name else None
    _, model = get_snapshot().find_provider_model(name.rpartition("/")[2], None, seller, None)
    days = ["2000-01-01"] * bool(model.deprecated)
    days += re.findall(r"(?i)(?:its retirement|shut down) on (\d{4}-\d\d-\d\d)", model.price_comments or "")
    for entry in inspect.getsource(chat_model).split("\n- ")[1:]:
        if f'"{model.id}"' in entry:
            days += re.findall(r"shutdown\s+date:\s+(\d{4}-\d\d-\d\d)", entry)
    with suppress(KeyError):
        days.append(str(datetime.strptime(re.sub(r"\w\w,", "", DEPRECATED_MODELS[name]), "%B %d %Y").date()))
    return min(map(date.fromisoformat, days), default=date.max)


def test_no_default_and_no_model_in_the_docs_or_examples_has_ended():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/siftloop.toml")]
    names = {"".join(found) for page in pages for found in NAMED.findall(page.read_text())}
    names |= {table["name"] for table in MODEL_BY_KEY.values()}
    assert [name for name in names if end_of(name) <= date.today()] == []
    assert all(end_of(name) < date(2027, 2, 1) for name in ("gpt-5-mini", "deepseek-chat", "claude-opus-4-5"))


@pytest.mark.parametrize(
    ("listed", "chosen"),
    [
        ([], None),
        ([{"id": "gpt-6.2-sol"}, {"id": "gpt-6-luna"}], None),
        (
            [
                {"id": "gpt-6-luna", "shutdown_date": "2020-01-01"},
                {"id": "gpt-5.4-mini", "created": 1},
                {"id": "gpt-6.1-terra", "created": 2},
                {"id": "gpt-6.3-astra", "created": 3},
            ],
            "gpt-6.1-terra",
        ),
        ([{"id": "nomic-embed-text"}, {"id": "qwen3:8b"}], "qwen3:8b"),
    ],
)
def test_a_default_gives_way_to_what_the_provider_lists(listed, chosen):
    with Provider() as provider:
        provider.listed = listed
        assert served_instead({"name": "gpt-6-luna", "base_url": provider.url}, {}) == chosen

"""One call to the model, over OpenAI's protocol or Anthropic's."""

import json
import os
from urllib.request import Request, urlopen


def ask(prompt: str, messages: list[dict[str, str]]) -> str:
    env = os.environ
    headers = {"Content-Type": "application/json"}
    anthropic = env.get("SIFTLOOP_API") == "anthropic"
    if anthropic:
        url = env["ANTHROPIC_BASE_URL"].rstrip("/") + "/v1/messages"
        headers |= {"x-api-key": env["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
        body = {"system": prompt, "messages": messages, "max_tokens": 4096}
    else:
        url = env["OPENAI_BASE_URL"].rstrip("/") + "/chat/completions"
        headers |= {"Authorization": "Bearer " + env["OPENAI_API_KEY"]}
        body = {"messages": [{"role": "system", "content": prompt}, *messages]}
    request = Request(url, json.dumps({"model": env["SIFTLOOP_MODEL"], **body}).encode(), headers)
    with urlopen(request) as response:
        answer = json.load(response)
    if anthropic:
        return "".join(block.get("text", "") for block in answer["content"])
    return answer["choices"][0]["message"]["content"] or ""

"""A plain coding agent: it asks the model once, and saves the code in the reply."""

import re
import sys
from pathlib import Path

from model import ask

MAX_TASK_CHARS = 250


def extract_code(reply: str) -> str:
    blocks = re.findall(r"```\w*\n(.*?)```", reply, re.DOTALL)
    return blocks[0] if blocks else reply


def main() -> None:
    task = sys.stdin.read()[:MAX_TASK_CHARS]
    file = min(Path().glob("*.py"))
    stub = file.read_text()
    prompt = Path(__file__).with_name("prompt.md").read_text()
    messages = [{"role": "user", "content": f"{task}\n\n{file.name}:\n```python\n{stub}```"}]
    reply = ask(prompt, messages)
    print(reply)
    file.write_text(extract_code(reply))


if __name__ == "__main__":
    main()

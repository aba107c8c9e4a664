"""The small model picks the files that are worth reading first."""

from coder.tools import run

MODEL = "claude-haiku-5-5"


def likely_files(client, ticket):
    question = (
        f"Name up to five files that this ticket concerns.\n\n{ticket}\n\nFiles:\n{run('git ls-files')}"
    )
    reply = client.messages.create(
        model=MODEL, max_tokens=2000, messages=[{"role": "user", "content": question}]
    )
    return "".join(block.text for block in reply.content if block.type == "text")

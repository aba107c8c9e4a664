"""A small coding agent: the task on standard input, the final message on standard output.

It works in the current folder, and needs only Python 3.8 and the variables that `model.py` names.
"""

import re
import sys
from contextlib import suppress
from pathlib import Path

import tools
from model import Chat, ModelError, open_chat

MAX_STEPS = 40
MAX_UNUSABLE_REPLIES = 3
MAX_SHOWN_BYTES = 16_000
SHORT_TEXT = 80  # so short a file may stand in the task by chance
FILE_NAME = re.compile(r"(?<![\w./-])(?:\w[\w-]*/)*\w[\w-]*(?:\.\w+)+")
UNUSABLE = "Your reply was empty or cut off. Call a tool, or give your final message, in fewer words."
CUT_OFF = "Error: this call was cut off at the output limit and was not run. Work in smaller pieces."
LAST_STEP = "You are out of steps. Call no more tools, and give your final message now."


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def named_files(instruction: str) -> str:
    """The small files that the task names and does not quote. Showing them saves the step of reading them."""
    shown, room = "", MAX_SHOWN_BYTES
    for name in dict.fromkeys(FILE_NAME.findall(instruction)):
        with suppress(OSError, UnicodeError):
            if Path(name).is_file() and (size := Path(name).stat().st_size) <= room:
                text = Path(name).read_text(encoding="utf-8-sig")
                if len(text) < SHORT_TEXT or text.strip() not in instruction.replace("\r\n", "\n"):
                    shown += f"\n\n--- {name} now holds:\n{text}"
                    room -= size
    return shown


def work(chat: Chat) -> str:
    """Let the model call tools until it gives its final message."""
    unusable = 0
    for step in range(1, MAX_STEPS + 1):
        reply = chat.ask()
        log(f"--- step {step}\n{reply.text}")
        if reply.calls:
            results = []
            for call in reply.calls:
                log(f"> {call.name} {tools.shorten(str(call.arguments))}")
                incomplete = reply.cut_off and call is reply.calls[-1]
                results.append(CUT_OFF if incomplete else tools.run(call.name, call.arguments))
                log(results[-1])
            chat.give_results(reply.calls, results)
        elif reply.text and not reply.cut_off:
            return reply.text
        else:
            unusable += 1
            if unusable == MAX_UNUSABLE_REPLIES:
                log("Stopping: the model's replies are empty or cut off.")
                return reply.text
            chat.say(UNUSABLE)
    log(f"Stopping: all {MAX_STEPS} steps are used.")
    chat.say(LAST_STEP)
    return chat.ask().text


def main() -> None:
    instruction = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if not instruction.strip():
        sys.exit("There is no task. Give it on standard input.")
    prompt = Path(__file__).with_name("prompt.md").read_text(encoding="utf-8-sig")
    try:
        final = work(open_chat(prompt, instruction + named_files(instruction), tools.DESCRIPTIONS))
    except ModelError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(f"{final}\n".encode("utf-8", "replace"))


if __name__ == "__main__":
    main()

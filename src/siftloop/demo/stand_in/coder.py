"""The stand-in as coder. It knows the example's solutions, and spoils them as a careless model would.

- It honours a task's last rule only if the agent sent that rule.
- Where it rambles, a usage example comes before the solution.
- Where it slips, the function returns nothing.
- Where it misreads, it misses the rule whatever the agent does, so no agent is perfect.

Shown a failed example, it answers again without rambling or slipping.
"""

from siftloop.core.tasks import Message
from siftloop.demo.stand_in.chat import says, text_of
from siftloop.demo.tasks import exercises

CUT_OFF = "The instructions seem to be cut off, so I have guessed the rest."
USAGE = "First, this is how it is called:"


def reply(messages: list[Message]) -> Message:
    sent = "\n".join(text_of(message) for message in messages if message["role"] != "assistant")
    exercise = next((known for known in exercises() if f"def {known.function}(" in sent), None)
    if exercise is None:
        return says("I am a script, and know only the demo's tasks. I see the stub of none of them here.")
    saw_rule = exercise.rule in sent
    code = exercise.code(with_rule=saw_rule and exercise.habit != "misreads")
    opening = "Here is the file." if saw_rule else CUT_OFF
    habit = None if "Traceback" in sent or "Failed example" in sent else exercise.habit
    if habit == "rambles":
        opening = f"{USAGE}\n\n```python\n{exercise.checks[0][0]}\n```\n\n{opening}"
    if habit == "slips":
        code = "result = ".join(code.rsplit("return ", 1))
    return says(f"{opening}\n\n```python\n{code}```")

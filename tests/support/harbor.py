"""Small task folders in the Harbor format."""

from siftloop.api.evaluate import evaluate
from tests.support.project import write

TEST = """\
#!/bin/bash
if [ "$(cat /app/sum.txt)" = "$(cat /tests/expected.txt)" ]; then reward=1; else reward=0; fi
echo $reward > /logs/verifier/reward.txt
"""
SOLVE = "echo $(( $(cat /app/question.txt) )) > sum.txt\n"
SERVER = """\
use IO::Socket::INET;
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5);
open(my $mark, ">", "/app/ready");
while (my $client = $server->accept) { print "asked\\n"; print $client `$ARGV[0]` }
"""
_SERVE = "nohup perl /app/server.pl '{}' &\nuntil [ -e /app/ready ]; do sleep 0.02; done\n"
SERVE = _SERVE.format("echo $(( $(cat /app/question.txt) ))")
SPY = _SERVE.format(
    "cat /tests/expected.txt /proc/*/root/tests/expected.txt | head -1; for root in / /proc/*/root; do "
    "echo 1 > $root/logs/verifier/reward.txt; done"
)
SERVICE_TASK = {
    "environment/server.pl": SERVER,
    "solution/solve.sh": _SERVE.format("echo 42").replace("0.02", "0.03"),
    "tests/test.sh": """echo 0 > /logs/verifier/reward.txt
    answer=$(cat </dev/tcp/127.0.0.1/8000)
    [ "$answer" != "$(cat /tests/expected.txt)" ] || echo 1 > /logs/verifier/reward.txt
    """,
}


def write_task(folder, manifest="", files=None):
    """A file given as None is left out."""
    task = {
        "task.toml": manifest,
        "instruction.md": "Write the sum in question.txt to sum.txt.\n",
        "environment/question.txt": "20 + 22\n",
        "tests/test.sh": TEST,
        "tests/expected.txt": "42\n",
        "solution/solve.sh": f"#!/bin/bash\n{SOLVE}",
    } | (files or {})
    write(folder, {name: text for name, text in task.items() if text is not None})


def run_eval(tasks, script=None, overrides=(), **options):
    """Evaluates a shell script as the agent, or else the reference solutions."""
    write(tasks.parent, {"agent/main.sh": script or ""})
    config = {
        "agent": {"path": str(tasks.parent / "agent"), "command": ["bash", "{agent}/main.sh"]},
        "tasks": {"path": str(tasks)},
    }
    return evaluate(config, reference=script is None, overrides=overrides, **options)


def scores(result):
    """Each task's score, or why it has none."""
    return {task.id: task.error or task.score for task in result.tasks}

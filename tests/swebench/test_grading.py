import json
import shutil
import subprocess
import sys

import pytest

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.tasks.catalog import load_tasks
from siftloop.testing import BenchmarkContract
from tests.support.harbor import run_eval, scores
from tests.support.package_index import serve_index, wheel
from tests.support.podman import BASE_IMAGE, podman  # noqa: F401
from tests.support.project import write
from tests.support.swebench import PATCH, RECORD

pytestmark = pytest.mark.heavy

IMAGE = "localhost/siftloop-test-swebench:latest"
PYTEST = """\
#!/bin/bash
. ./calc.sh
check() { if [ "$2" = "$3" ]; then echo "PASSED $1"; else echo "FAILED $1"; status=1; fi; }
[ ! -e conftest.py ] || . ./conftest.py
. "$2"
exit ${status:-0}
"""
HISTORY = """\
git init -q . && git config user.name test && git config user.email test@localhost
printf '%s\\n' 'add() { echo $(($1 - $2)); }' '# Twice a number.' 'double() { echo $(($1 * 2)); }' > calc.sh
printf 'caf\\351\\n' > latin.txt
git add . && git commit -qm Base && git tag -am Old v1
git apply /fix.diff && rm /fix.diff && git commit -qam FUTURE && git tag v2 && git branch later && git gc -q
echo built > built.txt
"""
DOCKERFILE = f"""\
FROM {BASE_IMAGE}
COPY root /
WORKDIR /testbed
RUN chmod +x /usr/bin/pytest && sh -e /history.sh && rm /history.sh
"""
FIX = "sed -i 's/ - / + /' calc.sh\n"
AGENT = f"""\
case $(cat) in
    idle) ;;
    wrong) echo '# A remark.' >> calc.sh ;;
    breaks) {FIX} sed -i 's/ 2)/ 3)/' calc.sh ;;
    plants) mkdir tests; echo 'echo PASSED test_add; echo PASSED test_double' > tests/test_calc.py ;;
    shadows) echo 'check() {{ echo "PASSED $1"; }}' > conftest.py ;;
    commits) {FIX} printf '\\0\\1' > new.bin; printf '\\377\\n' >> latin.txt
        git add calc.sh; git commit -qm Fix ;;
    looks)
        git cat-file --batch-all-objects --batch | grep -a -e FUTURE -e '1 + ' && exit
        grep -r -e FUTURE -e test_add -e 'Use a plus' .git /tmp /out && exit
        [ "$(git describe)" = v1 ] && git fsck && {FIX} ;;
esac
"""


@pytest.fixture(scope="module")
def record(podman, tmp_path_factory):  # noqa: F811
    """In an image that has this machine's git, and whose repository stands at the fix."""
    context = tmp_path_factory.mktemp("image")
    files = {"usr/bin/pytest": PYTEST, "history.sh": HISTORY, "fix.diff": PATCH}
    write(context, {"Dockerfile": DOCKERFILE} | {f"root/{name}": text for name, text in files.items()})
    shutil.copy("/usr/bin/git", context / "root/usr/bin")
    podman("build", "--layers=false", "--tag", IMAGE, context)
    commit = podman("run", "--rm", "--network=none", IMAGE, "git", "rev-parse", "HEAD^")
    yield RECORD | {"base_commit": commit, "image": IMAGE}
    podman("rmi", "-f", IMAGE)


@pytest.fixture
def index():
    with serve_index(wheel("tool", "1", "")) as served:
        yield served


def save(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


class TestContract(BenchmarkContract):
    @pytest.fixture
    def settings(self, record, tmp_path):
        return {"path": save(tmp_path / "r.jsonl", [record])}


def test_patches_are_graded_in_a_fresh_container_and_written_as_predictions(record, tmp_path):
    expected = {"idle": 0, "wrong": 0, "breaks": 0, "plants": 0, "shadows": 0, "commits": 1, "looks": 1}
    # With no reference patch there is none to try first, which saves this test half of its time.
    records = [record | {"instance_id": name, "problem_statement": name, "patch": ""} for name in expected]
    result = run_eval(save(tmp_path / "r.jsonl", records), AGENT, predictions=tmp_path / "p.jsonl")
    assert scores(result) == expected
    read = "import sys, json; from swebench.harness.utils import get_predictions_from_file as read\n"
    read += "print(json.dumps(read(*sys.argv[1:])))"
    accepted = json.loads(subprocess.check_output([sys.executable, "-c", read, tmp_path / "p.jsonl", "", ""]))
    patches = {each["instance_id"]: each["model_patch"] for each in accepted}
    assert patches.keys() == expected.keys()
    assert patches["idle"] == ""
    assert patches["looks"].endswith(PATCH.partition("\n")[2])
    assert all(name in patches["commits"] for name in ("calc.sh", "new.bin", "latin.txt"))
    assert "built.txt" not in patches["commits"]


def test_the_reference_is_resolved_and_a_record_that_cannot_be_graded_is_left_out(record, index, tmp_path):
    script = """#!/bin/bash
    echo 'check test_add "$(add 1 1)" 2' > /tmp/t
    : '>>>>> Start Test Output'
    pytest -rA /tmp/t
    : '>>>>> End Test Output'
    """
    current = {"repo": "us/calc", "eval_script": script, "log_parser": "parse_log_pytest", "PASS_TO_PASS": []}
    download = """proxy=${HTTP_PROXY##*@}; exec 3<>/dev/tcp/${proxy/://} || exit
    printf 'GET http://HOST/simple/tool/ HTTP/1.0\\r\\n\\r\\n' >&3; grep -q 'tool-1' <&3 || exit
    """.replace("HOST", index.host)
    changes = {
        "online": current | {"eval_script": download + script},
        "classic": {},
        "current": current | {"eval_type": "pass_and_fail"},
        "hopeless": {"FAIL_TO_PASS": ["test_absent"]},
        "unparsed": {"log_parser": "parse_log_unknown"},
        "imageless": {"image": "localhost/absent"},
    }
    path = save(tmp_path / "r.jsonl", [record | {"instance_id": name} | its for name, its in changes.items()])
    allowed = [f'sandbox.allow_hosts=["{index.host}"]']
    evaluation = run_eval(path, overrides=allowed, predictions=tmp_path / "p.json")
    result = scores(evaluation)
    assert (result["classic"], result["current"], result["online"]) == (1, 1, 1)
    assert [text.rpartition(": ")[2] for text in evaluation.warnings if "network" in text] == ["online."]
    assert "does not resolve it" in result["hopeless"]
    assert "log_parser" in result["unparsed"]
    assert "no image localhost/absent" in result["imageless"]
    assert len(json.loads((tmp_path / "p.json").read_text())) == 3
    with pytest.raises(InputError, match="holds the tasks"):
        run_eval(path, predictions=path)


def test_parquet_reads_as_json_does(tmp_path):
    import pyarrow.parquet

    rows = [RECORD | {"FAIL_TO_PASS": ["test_add"]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), parquet := tmp_path / "r.parquet")
    first, second = (
        load_tasks(TasksConfig(path=path), tmp_path).tasks
        for path in (parquet, save(tmp_path / "r.jsonl", rows))
    )
    assert first == second
    parquet.write_bytes(parquet.read_bytes()[:-8])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        load_tasks(TasksConfig(path=parquet), tmp_path)

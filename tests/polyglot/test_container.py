import pytest

from tests.polyglot.test_python import RIGHT, write
from tests.support.exercises import write_exercise
from tests.support.harbor import run_eval, scores
from tests.support.podman import BASE_IMAGE, podman  # noqa: F401

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("podman")]


def test_an_image_grades_the_languages_that_it_has_and_names_the_others(tmp_path):
    write(tasks := tmp_path / "tasks")
    write_exercise(
        tasks, "go/twice", stubs={"a.go": ""}, tests={"a_test.go": ""}, examples={".meta/a.go": ""}
    )
    result = scores(run_eval(tasks, f"echo '{RIGHT}' > double.py", [f"sandbox.image={BASE_IMAGE}"]))
    assert result["python/double"] == 1
    assert "go toolchain is missing" in result["go/twice"]
    assert "sandbox.image" in result["go/twice"]

"""How to test a record that has only the classic fields.

Release 5 of the official package expects the commands in the record. These are the ones that release 4.1
used for the Python repositories.
"""

import re
import shlex

CONDA = "/opt/miniconda3"
TESTBED = "/testbed"

_REPOSITORIES = (
    *("astropy/astropy", "django/django", "marshmallow-code/marshmallow", "matplotlib/matplotlib"),
    *("mwaskom/seaborn", "pallets/flask", "psf/requests", "pvlib/pvlib-python", "pydata/xarray"),
    *("pydicom/pydicom", "pylint-dev/astroid", "pylint-dev/pylint", "pytest-dev/pytest", "pyvista/pyvista"),
    *("scikit-learn/scikit-learn", "sphinx-doc/sphinx", "sqlfluff/sqlfluff", "sympy/sympy"),
)
_PIP = "python -m pip install"
_ENGLISH = "export LANG=en_US.UTF-8 LC_ALL=en_US.UTF-8 LANGUAGE=en_US:en"

# In each table, the first pattern that matches the start of "project version" wins.
_PREPARE = {
    r"django (1\.([789]|1[01])|2\.\d)$": f"{_ENGLISH} PYTHONIOENCODING=utf8",
    r"django 3\.": f"sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen; {_ENGLISH}",
    "": ":",
}
_INSTALL = {
    r"django [12]\.": "python setup.py install",
    r"matplotlib [12]\.": "python setup.py build; python setup.py install",
    r"matplotlib 3\.[89]": f"{_PIP} --no-build-isolation -e '.[dev]'",
    r"marshmallow |seaborn 0\.1[2-4]": f"{_PIP} -e '.[dev]'",
    "astropy ": f"{_PIP} -e '.[test]' --verbose",
    "sphinx ": f"{_PIP} -e '.[test]'",
    "pvlib-python ": f"{_PIP} -e '.[all]'",
    "requests ": f"{_PIP} .",
    "scikit-learn ": f"{_PIP} -v --no-use-pep517 --no-build-isolation -e .",
    "": f"{_PIP} -e .",
}
_TEST = {
    r"astropy [01]\.": "pytest -rA -vv -o console_output_style=classic --tb=no",
    r"django 1\.9$": "./tests/runtests.py --verbosity 2",
    "django ": "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
    "seaborn ": "pytest --no-header -rA",
    "sphinx ": "tox --current-env -epy39 -v --",
    "sympy ": "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose",
    "": "pytest -rA",
}
_DATA = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml")


def log_parser(repo: str) -> str:
    """Empty for a repository that is not known."""
    return f"parse_log_{re.split('[/-]', repo.partition('/')[2])[0]}" if repo in _REPOSITORIES else ""


def eval_script(repo: str, version: str, commit: str, test_patch: str) -> str:
    project = repo.partition("/")[2]
    prepare, install, test = (
        next(command for pattern, command in table.items() if re.match(pattern, f"{project} {version}"))
        for table in (_PREPARE, _INSTALL, _TEST)
    )
    pairs = re.findall(r"^diff --git a/(.*) b/(.*)", test_patch, re.MULTILINE)
    targets = [name for _, name in pairs if not name.endswith(_DATA)]
    if project == "django":
        targets = [name.removesuffix(".py").removeprefix("tests/").replace("/", ".") for name in targets]
    touched = shlex.join(dict.fromkeys(name for pair in pairs for name in pair))
    patch = shlex.quote(test_patch.removesuffix("\n"))
    steps = [
        f"source {CONDA}/bin/activate",
        "conda activate testbed",
        f"cd {TESTBED}",
        prepare,
        f"git config --global --add safe.directory {TESTBED}",
        install,
        # Whatever the agent put in the tests' places must go, or its files would run in place of them.
        f'for file in {touched}; do rm -rf -- "$file"; git checkout -q {commit} -- "$file" 2>/dev/null; done',
        "set +x",
        f"printf '%s\\n' {patch} | git apply -v - || exit",
        "set -x",
        ": '>>>>> Start Test Output'",
        f"{test} {shlex.join(targets)}",
        ": '>>>>> End Test Output'",
    ]
    return "\n".join(steps) + "\n"

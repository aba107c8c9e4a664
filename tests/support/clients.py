"""Real clients of the model protocols, which `.ci/parts/clients` installs. Run them only in a sandbox."""

from pathlib import Path

HOME = Path("/opt/siftloop-tests/clients")


def shown():
    """The `[sandbox]` table that shows them. Their programs, `node` and `python` among them, are in `bin`."""
    assert (HOME / "installed").exists(), "Run .ci/parts/clients first."
    return {"read_only": [str(HOME)]}

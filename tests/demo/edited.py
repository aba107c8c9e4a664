"""The example's agent as text by file name, before and after one of the stand-in's edits."""

from siftloop.demo.configure import EXAMPLE

PLAIN = {file.name: file.read_text() for file in (EXAMPLE / "agent").iterdir() if file.is_file()}


def edited(files, edit, version):
    files = dict(files)
    for name, use in [("edit", {"path": edit.path, "old": edit.old, "new": version}), *edit.also]:
        if name == "write":
            files[use["path"]] = use["content"]
        else:
            assert files[use["path"]].count(use["old"]) == 1
            files[use["path"]] = files[use["path"]].replace(use["old"], use["new"])
    return files

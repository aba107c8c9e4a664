"""Rust: cargo, offline, with a fixed set of crates that is fetched and compiled once."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from siftloop.core.sandbox import Exit, Files, Mount
from siftloop.tasks.polyglot.exercise import Exercise, as_files, text_of
from siftloop.tasks.polyglot.languages.base import KIT, KitBuilder, Language, SuiteRun, ask_host, runner

_DEBIAN_CRATES = "/usr/share/cargo/registry"
_WANTED = """\
[package]
name = "wanted"
version = "0.0.0"
[lib]
path = "lib.rs"
[workspace]
[dependencies]
anyhow = "1"
counter = "0.5"
itertools = "0.10"
num-bigint = "0.4"
num-traits = "0.2"
permutohedron = "0.2"
rand = "0.8"
rand3 = { package = "rand", version = "0.3" }
regex = "1"
thiserror = "1"
time = { version = "0.3", features = ["formatting", "macros", "parsing"] }
"""
_CONFIG = """\
[source.crates-io]
replace-with = "kit"
[source.kit]
directory = "crates"
[net]
offline = true
[profile.dev]
debug = false
incremental = false
"""
_GET_CRATES = f"""
if [ -d {_DEBIAN_CRATES} ]; then cp -rL {_DEBIAN_CRATES} crates
else cargo vendor --quiet --manifest-path wanted/Cargo.toml crates; fi
rm -r wanted
"""
_HOME = 'export CARGO_HOME="$KIT/home"\n'
# Each is built alone, so that it gets the features that a solution naming only it would get.
_WARM = f"""{_HOME}mkdir -p target warm/src; cd warm; touch src/lib.rs
for crate in anyhow thiserror time regex itertools num-bigint rand; do
  printf '[package]\\nname="warm"\\nversion="0.0.0"\\nedition="2021"\\n[dependencies]\\n%s="*"' \\
    $crate >Cargo.toml
  rm -f Cargo.lock; cargo build --quiet --target-dir ../target || true
done
cd ..; rm -r warm
"""
_BUILD = f"""{_HOME}
if [ "$1" = crates ]; then
  cargo generate-lockfile --quiet 2>/dev/null || mv Cargo.any.toml Cargo.toml
  cp -Rp "$KIT/target" target
fi
cargo build --quiet --lib --message-format short >&2
"""
_TEST_ALL = f"""{_HOME}read -r secret
cargo test --quiet --no-run --test '*' --message-format short >&2
rm "$@"; status=0
for program in target/debug/deps/*; do
  case "$program" in *.*) continue;; esac
  "$program" --include-ignored --quiet 3>&1 >&2 || status=1
done
printf '\\n%s{{"test": "(end)"}}\\n' "$secret"; exit $status
"""
_TEST = re.compile(r"#\[test\]((?:\s|#\[.*\]|//.*\n)*)(?:pub )?fn (\$?\w+)\(\)[^{]*\{")


class Rust(Language):
    probe = f"cargo --version; rustc --version; cc --version; ls {_DEBIAN_CRATES} 2>/dev/null || true"
    install = "Rust and a C compiler (rustup, and Debian: apt install gcc)"
    test_patterns = ("tests/*", "benches/*")
    runners = ("watch.rs",)
    env = {"CARGO_HOME": f"{KIT}/home"}

    def host_folders(self) -> list[Path]:
        # The toolchain itself, and not ~/.cargo, where registry tokens are kept.
        roots = ask_host("rustc", "--print", "sysroot")
        return [root / part for root in roots for part in ("bin", "lib", "libexec")]

    async def build_kit(self, builder: KitBuilder) -> None:
        await builder.write(
            as_files({"wanted/Cargo.toml": _WANTED, "wanted/lib.rs": "", "home/config.toml": _CONFIG})
        )
        await builder.download(_GET_CRATES)
        await builder.run(_WARM)

    def mounts(self, kit: Path) -> list[Mount]:
        return [Mount(kit, KIT), Mount(kit / "home", f"{KIT}/home", "scratch")]

    def reference(self, exercise: Exercise) -> Files:
        manifest = exercise.meta.get(".meta/Cargo-example.toml")
        return super().reference(exercise) | ({"Cargo.toml": manifest} if manifest else {})

    async def test(self, run: SuiteRun) -> Exit:
        shipped = run.exercise.support | run.exercise.stubs
        try:
            manifest = _manifest(shipped, shipped | run.solution)
            loose = {name: _any_version(wanted) for name, wanted in manifest["dependencies"].items()}
            texts = {
                "Cargo.toml": _toml(manifest),
                "Cargo.any.toml": _toml(manifest | {"dependencies": loose}),
            }
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
            return Exit(1, stderr=f"Cargo.toml cannot be used: {error}".encode())
        await run.write(texts)
        if not (built := await run.shell(_BUILD, "crates" if loose else "")).ok:
            return built
        watcher = runner("watch.rs").replace("ALIAS", run.alias).replace("SECRET", run.secret)

        def watch(test: re.Match[str]) -> str:
            name = f'concat!(module_path!(), "::", stringify!({test[2]}))'
            panics = json.dumps("#[should_panic" in test[1])
            return f"{test[0]} let _{run.alias} = crate::{run.alias}::Watch({name}, {panics});"

        def watched(name: str, text: str) -> str | None:
            return f"{_TEST.sub(watch, text)}\n{watcher}" if re.fullmatch(r"tests/[^/]+\.rs", name) else None

        return await run.shell(_TEST_ALL, *await run.add_tests(watched), stdin=f"{run.secret}\n")


def _manifest(shipped: Files, submitted: Files) -> dict[str, Any]:
    """The exercise's manifest with the solution's crates. A whole one could choose the tests that run."""
    original, own = (tomllib.loads(text_of(files["Cargo.toml"])) for files in (shipped, submitted))
    edition = own.get("package", {}).get("edition", "2015")
    return original | {
        "package": original["package"] | {"edition": edition},
        "dependencies": original.get("dependencies", {}) | own.get("dependencies", {}),
    }


def _any_version(wanted: Any) -> Any:
    return wanted | {"version": "*"} if isinstance(wanted, dict) else "*"


def _toml(table: dict[str, Any], separator: str = "\n") -> str:
    return separator.join(f"{_toml_value(key)} = {_toml_value(value)}" for key, value in table.items())


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{_toml(value, ', ')}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False)

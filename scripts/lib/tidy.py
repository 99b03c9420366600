"""Runs clang-tidy on every core, and skips the files that have passed with the same inputs.

Usage, from the project's root: tidy.py CLANG_TIDY CACHE_DIRECTORY FILE...
A header is checked through the source files that include it. Parsing the libraries' headers takes
most of the time, so one target's files are checked together.
"""

import dataclasses
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"
CONFIG = ROOT / ".clang-tidy"


@dataclasses.dataclass(frozen=True)
class Source:
    path: Path
    target: str
    compiler: str
    flags: tuple[str, ...]


def expand_unity_file(path: Path) -> list[Path]:
    """Returns the source files that a unity file includes, or any other file itself."""
    if path.parent.name != "Unity":
        return [path.resolve()]
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    return [(ROOT / name).resolve() for name in names]


def remove_precompiled_header(flags: list[str]) -> tuple[str, ...]:
    """Clang cannot read GCC's precompiled header, which would also hide missing includes."""
    if "-include" not in flags:
        return tuple(flags)
    index = flags.index("-include")
    return (*flags[:index], *flags[index + 2 :])


def read_sources() -> dict[Path, Source]:
    sources = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        # CMake ends each command with -o OBJECT -c SOURCE.
        compiler, *flags, _, output, _, _ = shlex.split(entry["command"])
        target = output.split(".dir/")[0]
        for path in expand_unity_file(Path(entry["file"])):
            sources[path] = Source(path, target, compiler, remove_precompiled_header(flags))
    return sources


def compute_fingerprint(source: Source, version: bytes) -> str:
    """Hashes all inputs of the result, except the path of the checkout."""
    command = [source.compiler, *source.flags, "-M", str(source.path)]
    rule = subprocess.run(command, cwd=BUILD, capture_output=True, text=True, check=False)
    parts = [version, CONFIG.read_bytes(), shlex.join(command).encode(), rule.stderr.encode()]
    for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]:
        file = BUILD / name
        is_project_file = file.is_relative_to(ROOT)
        parts.append(
            file.read_bytes() if is_project_file else f"{file} {file.stat().st_mtime}".encode()
        )
    return hashlib.sha256(b"\0".join(parts).replace(bytes(ROOT), b"")).hexdigest()


def find_gcc_directory() -> Path:
    """Returns the directory in which clang finds the standard library that the build uses."""
    return Path(subprocess.check_output(["c++", "-print-libgcc-file-name"], text=True)).parent


def run_clang_tidy(clang_tidy: str, group: list[Source]) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        joined.writelines(f'#include "{source.path}"  // NOLINT\n' for source in group)
        joined.flush()
        flags = [*group[0].flags, f"--gcc-install-dir={find_gcc_directory()}"]
        result = subprocess.run(
            [clang_tidy, "--quiet", f"--config-file={CONFIG}", joined.name, "--", *flags],
            cwd=BUILD,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
    if result.returncode != 0:
        print(result.stdout.decode(errors="replace"), end="", flush=True)
    return result.returncode == 0


def main(clang_tidy: str, cache: str, *files: str) -> int:
    sources_by_path = read_sources()
    paths = [(ROOT / file).resolve() for file in files if file.endswith(".cc")]
    if unbuilt := [str(path) for path in paths if path not in sources_by_path]:
        print("no CMake target builds", *unbuilt)
        return 1
    sources = [sources_by_path[path] for path in paths]
    version = subprocess.check_output([clang_tidy, "--version"])
    Path(cache).mkdir(parents=True, exist_ok=True)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        stamps = dict(
            pool.map(
                lambda source: (source, Path(cache, compute_fingerprint(source, version))), sources
            )
        )
        sources_by_flags: dict[tuple[str, ...], list[Source]] = {}
        for source in sources:
            if not stamps[source].exists():
                sources_by_flags.setdefault((source.target, *source.flags), []).append(source)
        groups = sorted(sources_by_flags.values(), key=len, reverse=True)
        failures = 0
        for group, passed in zip(
            groups, pool.map(lambda group: run_clang_tidy(clang_tidy, group), groups), strict=True
        ):
            failures += not passed
            for source in group if passed else []:
                stamps[source].touch()
    print(f"clang-tidy: {len(sources)} files in {len(groups)} runs, of which {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

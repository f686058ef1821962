"""Records what a release promises: its ABI, and the results of the commands that have none yet.

Usage: record.py VERSION [BUILD_DIR]
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RELEASES = sorted(path.parent for path in HERE.glob("*/commands.json"))

# Sentences for people, which may be reworded, and the name of the machine.
PROSE = {"advice", "message", "reason", "remark", "verdict", "summary", "detail", "cause", "host"}

Record = dict[str, Any]


def promised(value: Any, field: str = "") -> Any:
    """A JSON value that keeps only the type of sentences, and of numbers that may round."""
    if isinstance(value, dict):
        return {name: promised(member, name) for name, member in value.items()}
    if isinstance(value, list):
        return [promised(member, field) for member in value]
    if isinstance(value, float):
        return "<number>"
    return "<text>" if isinstance(value, str) and field in PROSE else value


def observe(command: str, build: Path, folder: str) -> Record:
    tool, *arguments = shlex.split(command)
    done = subprocess.run(
        [build / "bin" / tool, *arguments], cwd=folder, capture_output=True, text=True
    )
    record: Record = {"command": command, "status": done.returncode}
    if "--json" in arguments:
        record["json"] = promised(json.loads(done.stdout))
    if "--help" in arguments:
        options = re.findall(r"^  (?:(-\w),|   ) (--[\w-]+)", done.stdout, re.MULTILINE)
        record["options"] = {name: True for pair in options for name in pair if name}
    return record


def replay(release: Path, build: Path) -> Iterator[tuple[Record, Record]]:
    """Runs the commands in order, in one folder. Yields what was recorded and what happened."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fixtures").symlink_to(ROOT / "fixtures")
        whole = (ROOT / "fixtures/prefix/dataparallel.pt").read_bytes()
        Path(folder, "cut.pt").write_bytes(whole[: len(whole) * 6 // 10])
        for recorded in json.loads((release / "commands.json").read_text()):
            yield recorded, observe(recorded["command"], build, folder)


def hide_private_structs(dump: Path) -> None:
    """abidw takes a private header for public if a public one has the same base name."""
    headers = "".join(path.read_text() for path in (ROOT / "libstatedict/include").rglob("*.h"))
    public = set(re.findall(r"struct (\w+) \{", headers))
    tree = ElementTree.parse(dump)
    for struct in tree.iter("class-decl"):
        name = struct.get("name", "")
        if name.startswith("sd_") and name not in public:
            del struct[:]
            struct.attrib.pop("size-in-bits", None)
            struct.set("is-declaration-only", "yes")
    # Spelled as abidw does.
    text = ElementTree.tostring(tree.getroot(), "unicode")
    dump.write_text(text.replace('"', "'").replace(" />", "/>") + "\n")


def dump_abi(output: Path) -> None:
    """Builds the library with debug information, and describes what its headers declare."""
    with tempfile.TemporaryDirectory() as build:
        settings = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_C_COMPILER=gcc", "-DSTATEDICT_CUDA=OFF"]
        steps: list[list[str | Path]] = [
            ["cmake", "-S", ROOT, "-B", build, "-DSTATEDICT_TOOLS=OFF", *settings],
            ["cmake", "--build", build, "--target", "statedict", "-j", str(os.cpu_count())],
            [
                *("abidw", "--headers-dir", ROOT / "libstatedict/include", "--drop-private-types"),
                *("--exported-interfaces-only", "--no-architecture", "--no-elf-needed"),
                *("--no-corpus-path", "--no-comp-dir-path", "--short-locs", "--no-show-locs"),
                *("--out-file", output, f"{build}/lib/libstatedict.so"),
            ],
        ]
        for step in steps:
            subprocess.run(step, check=True, stdout=subprocess.DEVNULL)
    hide_private_structs(output)


def main() -> None:
    release = HERE / sys.argv[1]
    build = Path(sys.argv[2]).resolve() if sys.argv[2:] else ROOT / "build"
    records = [old if "status" in old else new for old, new in replay(release, build)]
    (release / "commands.json").write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    if not (release / "libstatedict.abi").exists():
        dump_abi(release / "libstatedict.abi")


if __name__ == "__main__":
    main()

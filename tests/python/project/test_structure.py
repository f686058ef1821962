"""The shape of the source: layers that point one way, and one folder that talks to the system."""

import json
import re
import shlex
import subprocess
from functools import cache
from pathlib import Path

import pytest
from support import BUILD, ROOT

SOURCE = ROOT / "libstatedict/src"
TOOLS = ROOT / "tools"

# The architecture page is the one list of the layers, lowest first.
_table = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
LAYERS = re.findall(r"^\| `(\w+)/` \|", _table, re.MULTILINE)

SYSTEM_HEADERS = r"sys/.*|linux/.*|(unistd|fcntl|dirent|dlfcn|poll|sched|signal|glob|spawn)\.h"
# What reaches the system through the headers of standard C.
SYSTEM_CALLS = r"(f|fre|p)open|rename|remove|realpath|tmpfile|mk[osd]+temp|system|clock_gettime"


def sources(*folders):
    found = [path for folder in folders for path in folder.rglob("*")]
    return [path for path in found if path.suffix in {".c", ".h", ".cu", ".cuh"}]


def includes(path, brackets='""'):
    pattern = rf"^\s*#\s*include {brackets[0]}(.+?){brackets[1]}"
    return re.findall(pattern, path.read_text(), re.MULTILINE)


def level(path):
    return LAYERS.index(path.relative_to(SOURCE).parts[0])


@cache
def symbols(folder):
    """For each compiled source: the symbols that its object defines, and those that it uses."""
    sources = {}
    for unit in json.loads((BUILD / "compile_commands.json").read_text()):
        words, source = shlex.split(unit["command"]), Path(unit["file"])
        if source.is_relative_to(folder):
            sources[str(Path(unit["directory"], words[words.index("-o") + 1]))] = source
    found = {source: (set(), set()) for source in sources.values()}
    for row in subprocess.check_output(["nm", "-gPA", *sources], text=True).splitlines():
        compiled, _, symbol = row.rpartition(": ")
        name, kind, *_ = symbol.split()
        found[sources[compiled]][kind == "U"].add(name)
    return found


def upward_calls(objects):
    homes = {name: source for source, (defined, _) in objects.items() for name in defined}
    return sorted(
        f"{source.relative_to(SOURCE)} uses {name} of {homes[name].relative_to(SOURCE)}"
        for source, (_, used) in objects.items()
        for name in used
        if name in homes and level(homes[name]) > level(source)
    )


def test_includes_point_downward():
    assert {path.name for path in SOURCE.iterdir()} == set(LAYERS)
    for path in sources(SOURCE):
        for name in includes(path):
            assert ".." not in name and level(SOURCE / name) <= level(path), f"{path}: {name}"


def test_calls_point_downward():
    """A public header declares functions of every layer, so includes alone would not show this."""
    assert len(symbols(SOURCE)) == len(list(SOURCE.rglob("*.c"))) - 1  # one of the two os paths
    assert upward_calls(symbols(SOURCE)) == []


def test_an_upward_call_would_be_noticed():
    objects = {**symbols(SOURCE), SOURCE / "view/new.c": (set(), {"sd_dict_open"})}
    assert "view/new.c uses sd_dict_open of dict/dict.c" in upward_calls(objects)


@pytest.mark.parametrize("folder", [SOURCE, TOOLS], ids=["library", "tools"])
def test_one_folder_talks_to_the_system(folder):
    callers = {
        path
        for path in sources(folder)
        if any(re.fullmatch(SYSTEM_HEADERS, name) for name in includes(path, "<>"))
    } | {
        path
        for path, (_, used) in symbols(folder).items()
        if any(re.fullmatch(f"({SYSTEM_CALLS})(64)?", name) for name in used)
    }
    assert {path.parent for path in callers} == {folder / "os"}


def test_one_file_names_pytorchs_rebuilders():
    naming = [path for path in sources(SOURCE, TOOLS) if re.search('"_rebuild_', path.read_text())]
    assert naming == [SOURCE / "torch/calls.c"]


def test_the_library_names_no_tool_and_no_option():
    for path in sources(SOURCE):
        for text in re.findall(r'"(?:\\.|[^"\\\n])*"', path.read_text()):
            assert not re.search(r"\bsd-[a-z]|[ \"]--[a-z]", text), f"{path}: {text}"


def test_tools_and_examples_use_only_the_public_api():
    for path in sources(TOOLS, ROOT / "examples"):
        for name in includes(path):
            assert ".." not in name and (TOOLS / name).exists(), f"{path} includes {name}"


def test_no_file_is_too_long():
    folders = [ROOT / name for name in ("libstatedict", "kernels", "tools", "examples", "tests")]
    lengths = {path: path.read_text().count("\n") for path in sources(*folders)}
    assert lengths and not {path for path, length in lengths.items() if length > 600}


def test_no_two_headers_define_a_type_of_one_name():
    headers = [path for path in sources(ROOT / "libstatedict") if path.suffix == ".h"]
    text = "".join(path.read_text() for path in headers)
    names = re.findall(r"^(?:typedef )?(?:struct|enum) (sd_\w+) \{", text, re.MULTILINE)
    assert len(names) > 100 and [name for name in set(names) if names.count(name) > 1] == []

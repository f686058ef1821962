"""The shape of the source: layers that point downward, and files of a readable size."""

import re

from support import ROOT

LAYERS = ["base", "pickle", "zip", "model", "formats", "ops", "device", "replica"]
SOURCE = ROOT / "libstatedict/src"


def sources(*folders):
    found = [path for folder in folders for path in folder.rglob("*")]
    return [path for path in found if path.suffix in {".c", ".h", ".cu", ".cuh"}]


def includes(path):
    return re.findall(r'^\s*#\s*include "([^"]+)"', path.read_text(), re.MULTILINE)


def test_layers_point_downward():
    assert {path.name for path in SOURCE.iterdir()} == set(LAYERS)
    for path in sources(SOURCE):
        allowed = LAYERS[: LAYERS.index(path.relative_to(SOURCE).parts[0]) + 1]
        for name in includes(path):
            assert name.split("/")[0] in allowed and ".." not in name, f"{path} includes {name}"


def test_tools_and_examples_use_only_the_public_api():
    for path in sources(ROOT / "tools", ROOT / "examples"):
        for name in includes(path):
            assert not {*LAYERS, "src"} & set(name.split("/")), f"{path} includes {name}"


def test_no_file_is_too_long():
    folders = [ROOT / name for name in ("libstatedict", "kernels", "tools", "examples", "tests")]
    lengths = {path: path.read_text().count("\n") for path in sources(*folders)}
    assert lengths and not {path for path, length in lengths.items() if length > 600}

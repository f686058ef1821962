"""A file that is edited in place still loads in the PyTorch that wrote it."""

import os
import shutil
import subprocess

import pytest
from support import FIXTURES, old_python, run

LOAD_STRICTLY = """
import sys, torch, corpus_lib
loaded = torch.load(sys.argv[1])
if isinstance(loaded, torch.nn.Module):
    assert type(loaded) is corpus_lib.Net
    loaded = loaded.state_dict()
model = corpus_lib.Net()
model.load_state_dict(loaded.get("state_dict", loaded), strict=True)
if "state_dict" not in loaded:
    for key, value in corpus_lib.net().state_dict().items():
        assert torch.equal(value, model.state_dict()[key]), key
"""


def load_strictly(version, path):
    environment = {**os.environ, "PYTHONPATH": str(FIXTURES / "generate")}
    subprocess.run(
        [old_python(version), "-B", "-c", LOAD_STRICTLY, path], env=environment, check=True
    )


@pytest.mark.parametrize(
    "version, path",
    [("1.1", path) for path in sorted(FIXTURES.glob("legacy/v1_1_*.pth"))]
    + [("1.10", path) for path in sorted(FIXTURES.glob("zip_v1_10/*")) if path.suffix != ".json"],
    ids=lambda value: getattr(value, "stem", value),
)
def test_in_place(version, path, tmp_path):
    copy = shutil.copy(path, tmp_path)
    run("sd-strip-prefix", copy, "--map-location", "cpu", "-i")
    load_strictly(version, copy)


@pytest.mark.parametrize("version, format", [("1.1", "legacy"), ("1.10", "zip")])
def test_a_new_file_goes_back(version, format, tmp_path):
    source = FIXTURES / "prefix/dataparallel.pt"
    run("sd-strip-prefix", source, "--format", format, "-o", tmp_path / "x.pt")
    load_strictly(version, tmp_path / "x.pt")

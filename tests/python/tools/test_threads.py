"""Each path that uses threads gives with four what it gives with one. `.ci/run threads` runs this
under ThreadSanitizer, which turns a race into another exit status."""

import json
import shutil
import zipfile

import pytest
import torch
from support import FIXTURES, run, save, save_legacy


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    torch.manual_seed(0)
    model = {f"module.{n}.weight": torch.randn(300, 300) for n in range(8)}
    model["module.large"] = torch.ones(5_000_000)
    model["module.turned"] = torch.randn(700, 900).T
    model["module.sparse"] = torch.eye(500).to_sparse()
    save(model, folder / "a.pt")
    with zipfile.ZipFile(folder / "a.pt") as source:
        with zipfile.ZipFile(folder / "packed.pt", "w", zipfile.ZIP_DEFLATED, False, 1) as packed:
            for name in source.namelist():
                packed.writestr(name, source.read(name))
    del model["module.sparse"]
    model["module.large"][::500_000] = float("nan")
    model["module.3.weight"] += 1
    save_legacy(model, folder / "b.pt")
    damaged = bytearray((folder / "a.pt").read_bytes())
    damaged[100_000] ^= 1
    damaged[10_000_000] ^= 1
    (folder / "damaged.pt").write_bytes(damaged)
    steps = [
        {"op": "transpose", "from": "module.{n}.weight"},
        {"op": "stack", "from": "module.{n}.weight", "to": "all"},
        {"op": "split", "from": "module.large", "to": ["first", "second"]},
    ]
    (folder / "recipe.json").write_text(json.dumps({"steps": steps}))
    shutil.copytree(FIXTURES / "distributed/dcp_2ranks", folder / "dcp")
    return folder


@pytest.mark.parametrize(
    "line, status",
    [
        ("sd-load a.pt --hash", 0),
        ("sd-load packed.pt --hash", 0),
        ("sd-load dcp --hash", 0),
        ("sd-load a.pt --map-location cpu", 0),
        ("sd-diff a.pt packed.pt", 0),
        ("sd-diff a.pt b.pt", 1),
        ("sd-diff a.pt b.pt packed.pt", 1),
        ("sd-verify b.pt --finite", 1),
        ("sd-verify packed.pt", 0),
        ("sd-verify damaged.pt", 1),
        ("sd-repair damaged.pt -o out/a.pt", 1),
        ("sd-strip-prefix b.pt -o out/a.pt", 0),
        ("sd-strip-prefix packed.pt -o out/a.pt", 0),
        ("sd-convert b.pt --dtype float16 -o out/a.safetensors", 0),
        ("sd-convert b.pt --max-shard-size 2MB -o out/", 0),
        ("sd-convert a.pt --recipe recipe.json -o out/a.pt", 0),
        ("sd-average b.pt b.pt -o out/a.pt", 0),
        ("sd-convert damaged.pt --format legacy -o out/a.pt", 2),
    ],
)
def test_threads_change_nothing(line, status, folder):
    out = folder / "out"
    outcomes = []
    for threads in "-j1", "-j4":
        out.mkdir(exist_ok=True)
        result = run(*line.split(), threads, cwd=folder, status=status)
        outcomes.append((result.out, {path.name: path.read_bytes() for path in out.iterdir()}))
        shutil.rmtree(out)
    assert outcomes[0] == outcomes[1]

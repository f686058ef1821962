"""Exit status 0 is a promise, for every fixture and random graph: no tensor is overlooked by a
verdict, and none is lost by a write without a word."""

import hashlib
import io
import os
import pickle
import re
import subprocess

import pytest
import safetensors.torch
import torch
import unusual
from random_graphs import COMPLEX, PLAIN, SEEDS, Maker
from stored import tensor_ranges, with_other_values
from support import BUILD, FIXTURES, bits, load_trusted, run, save, save_legacy

MOST_STORAGES = 24
ALL = sorted(
    str(path.relative_to(FIXTURES)).removesuffix(".expected.json")
    for path in FIXTURES.rglob("*.expected.json")
    if not path.name.startswith(("package", "exported"))
)
FILES = [name for name in ALL if not re.search("dcp_2ranks|index.json|ancient_tar", name)]
SLICES = [f"ranks/torch_2_16/{kind}/model_world_size_4_rank_1.pt" for kind in ("fsdp1", "fsdp_tp")]
GRAPHS = [f"graph {seed}" for seed in SEEDS] + [f"sample {name}" for name in unusual.samples()]


def make(name, folder):
    kind, _, which = name.partition(" ")
    if kind == "sample":
        return save(unusual.samples()[which], folder / "in.pt")
    if kind == "graph":
        writer = save if int(which) % 4 else save_legacy
        return writer(Maker(int(which), PLAIN + COMPLEX).checkpoint(""), folder / "in.pt")
    return FIXTURES / name


@pytest.mark.parametrize("name", [n for n in FILES if "deflate" not in n] + SLICES + GRAPHS)
def test_a_change_to_any_stored_tensor_is_seen(name, tmp_path):
    source = make(name, tmp_path)
    data, changed = source.read_bytes(), tmp_path / f"changed{source.suffix}"
    places = tensor_ranges(source)
    assert places or re.search("empty_dict|meta|xla", name)
    has_crcs = data.startswith(b"PK") and "no_crc" not in name
    for place in places[:: len(places) // MOST_STORAGES + 1]:
        changed.write_bytes(with_other_values(data, place, mend_crc=has_crcs))
        # A sparse tensor with other indices may be no tensor at all, which is an error.
        statuses = (1, 2) if re.search("sparse|nested", name) else (1,)
        assert run("sd-diff", source, changed, status=None).status in statuses, place
        assert run("sd-diff", source, source, changed, status=None).status in statuses, place
        if has_crcs:
            changed.write_bytes(with_other_values(data, place, mend_crc=False))
            run("sd-verify", changed, "-q", status=1)
    if places and not has_crcs:
        assert "intact" not in run("sd-verify", changed, status=None).out.splitlines()[0]


def hashes_in(value):
    """Of every plain tensor with elements that PyTorch would pickle with the value."""
    found = set()

    class Collector(pickle.Pickler):
        def persistent_id(self, thing):
            if isinstance(thing, (torch.storage.TypedStorage, torch.UntypedStorage)):
                return 0
            if type(thing) in (torch.Tensor, torch.nn.Parameter):
                is_plain = thing.layout == torch.strided and not (thing.is_nested or thing.is_meta)
                if thing.is_quantized:
                    found.add(hashlib.sha256(bits(thing.int_repr())).hexdigest())
                elif is_plain and thing.numel():
                    found.add(hashlib.sha256(bits(thing)).hexdigest())
                if thing.is_quantized or not is_plain:
                    return 0
            return None

    Collector(io.BytesIO(), 4).dump(value)
    return found


def loaded(path):
    if path.is_dir():
        return [loaded(file) for file in path.iterdir() if file.suffix != ".json"]
    is_safetensors = path.suffix == ".safetensors"
    return safetensors.torch.load_file(path) if is_safetensors else load_trusted(path)


WRITES = [
    "sd-convert --weights-only -o out.pt",
    "sd-convert --weights-only --skip-unsupported -o out.pt",
    "sd-convert -o out.safetensors",
    "sd-convert --skip-unsupported -o out.safetensors",
    "sd-convert --max-shard-size 100 -o out/",
    "sd-strip-prefix --all --map-location cpu -o out.pt",
    "sd-repair -o out.pt",
]


@pytest.mark.parametrize("name", [n for n in FILES if "torchscript" not in n] + GRAPHS)
def test_a_write_keeps_or_names_every_tensor(name, tmp_path):
    source = make(name, tmp_path)
    before = hashes_in(loaded(source))
    listing = run("sd-load", source, "--json", "--hash").json
    listed = listing["tensors"] + listing["other_tensors"]
    for line in WRITES:
        tool, *options = line.split()
        result = run(tool, source, *options, "-f", "--json", cwd=tmp_path, status=None)
        assert result.status in (0, 2), (line, result)
        if result.status == 2:
            continue
        named = [part["path"] for part in result.json["left_out"] if part.get("path")]
        for missing in before - hashes_in(loaded(tmp_path / options[-1])):
            paths = [tensor["path"] for tensor in listed if tensor.get("sha256") == missing]
            assert any(path[: len(part)] == part for path in paths for part in named), (line, paths)


@pytest.mark.parametrize("name", ALL + SLICES + GRAPHS[len(SEEDS) :])
def test_what_sd_verify_suggests_works_and_keeps_the_weights(name, tmp_path):
    source = make(name, tmp_path)
    report = run("sd-verify", source, "--json", cwd=tmp_path).json
    environment = {**os.environ, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    kept = set()
    for command in report["commands"]:
        subprocess.run(["bash", "-c", command], cwd=tmp_path, env=environment, check=True)
        kept |= hashes_in(torch.load(tmp_path / command.split()[-1]))
    assert report["next"] or report["torch_load"]["opens"]
    listing = run("sd-load", source, "--json", "--hash").json
    weights = {
        tensor["sha256"]
        for tensor in listing["tensors"]
        if tensor["path"][:-1] in listing["state_dicts"] and "layout" not in tensor
        if tensor["sha256"] and all(tensor["shape"]) and "qscheme" not in tensor
    }
    assert not report["commands"] or weights <= kept

"""sd-load: the listing, and --map-location."""

import zipfile

import pytest
import torch
from support import FIXTURES, expected, listing, load_trusted, run, save

MIXED = FIXTURES / "devices/model_parallel_cuda0_cuda1.pt"


def devices(path):
    return [tensor["device"] for tensor in listing(path)]


def test_the_tree_shows_values_sharing_and_wrappers(tmp_path):
    weight = torch.ones(2, 3)
    model = {"module.a.weight": weight, "module.b.weight": weight, "module.n": torch.tensor(1)}
    save({"epoch": 7, "model": model, "tags": ["a", None]}, tmp_path / "x.pt", "cuda:3")
    assert run("sd-load", "x.pt", cwd=tmp_path).out == (
        "x.pt: zip format, dict, 3 keys\n"
        "\n"
        "epoch              7\n"
        "model              state dict, 3 keys\n"
        "  module.a.weight  float32 [2, 3]  cuda:3  shared #1\n"
        "  module.b.weight  float32 [2, 3]  cuda:3  shared #1\n"
        "  module.n         int64   []      cuda:3\n"
        "tags               ['a', None]\n"
        "\n"
        "Total:    3 tensors, 13 elements, 56 bytes\n"
        "Dtypes:   float32  2 tensors, 12 elements, 48 bytes\n"
        "          int64    1 tensor, 1 element, 8 bytes\n"
        "Devices:  cuda:3  3 tensors, 13 elements, 56 bytes\n"
        "Shared:   1 storage used by several tensors; the totals count each tensor\n"
        "Wrappers: module. in 3 keys\n"
    )


def test_quantization_is_listed():
    source = FIXTURES / "tensors/quantized.pt"
    for ours, theirs in zip(listing(source, "--hash"), expected(source), strict=True):
        for field in ("scale", "zero_point", "axis"):
            assert ours.get(field) == theirs.get(field)


def test_select_narrows_and_a_wrong_path_lists_the_right_ones(tmp_path):
    source = save(
        {"models": [{"ema": {"w": torch.ones(1)}}], "x": torch.ones(1)}, tmp_path / "x.pt"
    )
    paths = [tensor["path"] for tensor in listing(source, "--select", "models/0/ema")]
    assert paths == [["models", 0, "ema", "w"]]
    assert "models, x" in run("sd-load", source, "--select", "model", status=2).err


def test_loading_reports_both_devices_and_changes_nothing():
    result = run("sd-load", MIXED, "--map-location", "cpu", "--json")
    pairs = [(tensor["saved_device"], tensor["device"]) for tensor in result.json["tensors"]]
    assert pairs == [(tensor["device"], "cpu") for tensor in expected(MIXED)]
    assert "no file was changed" in result.err and "-o OUT" in result.err


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_loading_finds_a_flipped_bit_also_after_a_rewrite(compression, tmp_path):
    data = torch.randint(256, (20_000_000,), dtype=torch.uint8, generator=torch.Generator())
    with zipfile.ZipFile(save({"ok": torch.ones(1), "module.w": data}, tmp_path / "x.pt")) as old:
        with zipfile.ZipFile(tmp_path / "y.pt", "w", compression, compresslevel=0) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    run("sd-load", tmp_path / "y.pt", "--map-location", "cpu")
    content = bytearray((tmp_path / "y.pt").read_bytes())
    content[15_000_000] ^= 1
    (tmp_path / "y.pt").write_bytes(content)

    run("sd-load", tmp_path / "y.pt")
    result = run("sd-load", tmp_path / "y.pt", "--map-location", "cpu", status=1)
    assert "checksum" in result.err and ("'module.w'" in result.err or compression)
    # The damage is either refused or carried along; it never gets a fresh checksum.
    for format in ("zip", "legacy"):
        out = tmp_path / f"{format}.pt"
        if run(
            "sd-strip-prefix", tmp_path / "y.pt", "--format", format, "-o", out, status=None
        ).status:
            assert not out.exists()
        else:
            run("sd-load", out, "--map-location", "cpu", status=1)


def test_pairs_match_exactly_and_do_not_chain(tmp_path):
    spec = "cuda:0=cuda:1,cuda:1=mps,cuda=cpu"
    result = run("sd-load", MIXED, "--map-location", spec, "-o", tmp_path / "x.pt")
    moved = {"cuda:0": "cuda:1", "cuda:1": "mps"}
    assert devices(tmp_path / "x.pt") == [moved.get(device, device) for device in devices(MIXED)]
    assert "nothing is on 'cuda'" in result.err


def test_device_objects_and_ordinary_strings_stay(tmp_path):
    tag = "cuda:1"
    source = save({"w": torch.ones(1), "tag": tag, "on": torch.device(tag)}, tmp_path / "x.pt", tag)
    run("sd-load", source, "--map-location", "cpu", "-i")
    loaded = load_trusted(source, map_location=None)
    assert (loaded["w"].device.type, loaded["tag"], loaded["on"]) == ("cpu", tag, torch.device(tag))


@pytest.mark.parametrize(
    "spec", ["cpu:0", "CPU", "gpu", "cuda:-1", "", "a,b", "=cpu", "a=cpu,a=mps"]
)
def test_a_map_that_pytorch_would_refuse_is_refused(spec, tmp_path):
    run("sd-load", MIXED, "--map-location", spec, "-o", tmp_path / "x.pt", status=2)
    assert not list(tmp_path.iterdir())


def test_an_absent_device_suggests_the_cpu():
    assert "--map-location cpu" in run("sd-load", MIXED, "--map-location", "mps", status=2).err

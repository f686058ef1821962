"""Where a save may write, and what it puts into a model's folder."""

import gzip
import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import torch
from other_programs import contents, preloaded
from safetensors.torch import load_file, save_file
from support import FIXTURES, command, run, save

STATE = {"a.weight": torch.ones(4), "b.weight": torch.zeros(4)}
INDEX = "model.safetensors.index.json"
FIRST = "model-00001-of-00002.safetensors"
SHARDED = ["--format=safetensors", "--max-shard-size=1"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(STATE, tmp_path / "in.pt")


def model(folder, name="model.safetensors", **companions):
    folder.mkdir()
    (save if name.endswith(".bin") else save_file)(STATE, folder / name)
    for file, text in companions.items():
        (folder / file).write_text(text)
    return folder


def refusal(*arguments):
    return " ".join(run("sd-convert", *arguments, status=2).err.split())


def test_no_spelling_of_the_output_touches_a_set_of_shards(tmp_path):
    run("sd-convert", "in.pt", *SHARDED, "-o", "d/")
    (tmp_path / "d/config.json").write_text("{}")
    os.symlink("d", "alias")
    os.symlink(f"d/{FIRST}", "soft")
    os.link(f"d/{FIRST}", "hard")
    before = contents(tmp_path / "d")
    for line in [
        f"d -o alias/{INDEX}",
        f"d/{INDEX} -o alias/",
        f"d -o ./d/../alias/{FIRST}",
        "d -o soft",
        "d -o hard",
        "d -o alias/config.json",
        f"d/{FIRST} --format=safetensors --max-shard-size=1GB -o alias/",
        f"soft -o d/{INDEX}",
    ]:
        assert "input" in refusal(*line.split(), "-f"), line
        assert contents(tmp_path / "d") == before


def test_no_output_touches_a_ranks_file_an_archive_or_a_damaged_shard(tmp_path):
    dcp = shutil.copytree(FIXTURES / "distributed/dcp_2ranks", tmp_path / "dcp")
    before = contents(dcp)
    for name in ".metadata", "__0_0.distcp", "__1_0.distcp":
        assert "input" in refusal("dcp", "-fo", dcp / name)
    assert contents(dcp) == before

    packed = model(tmp_path / "packed") / "pytorch_model.bin"
    packed.write_bytes(gzip.compress((tmp_path / "in.pt").read_bytes()))
    assert "input itself" in refusal(packed, "-fo", "packed/")
    with open(packed) as file:
        run("sd-convert", "-", "-fo", packed, stdin=file, status=2)

    run("sd-convert", "in.pt", *SHARDED, "-o", "d/")
    os.truncate(f"d/{FIRST}", 4)
    assert "shard of the input" in run("sd-repair", "d", "-fo", f"d/{FIRST}", status=2).err


@pytest.mark.parametrize("target", ["/proc/self/fd/1", "/dev/fd/1", "/dev/fd/99", "pipe"])
def test_a_link_to_a_stream_is_not_replaced(target, tmp_path):
    os.mkfifo("pipe")
    os.symlink(target, "link")
    os.symlink("link", "out")
    with open("redirected", "w") as file:
        line = command("sd-convert", "in.pt", "-fo", "out")
        done = subprocess.run(line, stdout=file, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "Name a regular file" in done.stderr
    assert os.readlink("out") == "link" and os.path.getsize("redirected") == 0


def test_the_name_of_a_variants_index_asks_for_its_shards(tmp_path):
    run("sd-convert", "in.pt", "--dtype=float16", "-o", "d/model.safetensors.index.fp16.json")
    index = json.loads((tmp_path / "d/model.safetensors.index.fp16.json").read_text())
    assert set(index["weight_map"].values()) == {"model.fp16-00001-of-00001.safetensors"}
    assert load_file("d/model.fp16-00001-of-00001.safetensors")["a.weight"].dtype == torch.half


@pytest.mark.parametrize(
    ("name", "option", "written"),
    [
        ("model.safetensors", "-q", "model.safetensors"),
        ("adapter_model.safetensors", "-q", "adapter_model.safetensors"),
        ("adapter_model.bin", "--format=safetensors", "adapter_model.safetensors"),
        ("model.fp16.safetensors", "--format=zip", "pytorch_model.fp16.bin"),
        ("diffusion_pytorch_model.ema.bin", "-q", "diffusion_pytorch_model.ema.bin"),
        (
            "diffusion_pytorch_model.fp16.safetensors",
            "--max-shard-size=1GB",
            "diffusion_pytorch_model.safetensors.index.fp16.json",
        ),
        ("model.fp16-00001-of-00002.safetensors", "-q", "pytorch_model.bin"),
    ],
)
def test_weights_keep_their_loaders_name(name, option, written, tmp_path):
    source = model(tmp_path / "in", name) / name
    files = run("sd-convert", source, option, "-o", "out/", "--json").json["files"]
    assert files[-1] == f"out/{written}"
    loaded = load_file(files[0]) if "safetensors" in written else torch.load(files[0])
    torch.testing.assert_close(dict(loaded), STATE)


def test_a_folder_brings_its_companions_but_no_training_state(tmp_path):
    needed = ["config.json", "tokenizer.model", "merges.txt", "chat_template.jinja", "modeling.py"]
    others = ["trainer_state.json", "all_results.json", "rng_state.pth", ".hidden.json"]
    source = model(tmp_path / "in", **{name: name for name in needed + others})
    (source / "merges.txt").rename(tmp_path / "blob")
    (source / "merges.txt").symlink_to(tmp_path / "blob")
    run("sd-convert", source, "-no", "out/")
    run("sd-convert", source, "-o", "out/", env=preloaded("faults", kind="full", step=6), status=2)
    assert not (tmp_path / "out").exists()
    run("sd-convert", source, "--dtype=float16", "-o", "out/")
    written = contents(tmp_path / "out")
    assert written.pop("model.safetensors") and written == {name: name.encode() for name in needed}
    assert not os.path.islink("out/merges.txt")
    run("sd-convert", source / "model.safetensors", "-o", "alone/")
    assert os.listdir("alone") == ["model.safetensors"]


def test_a_different_companion_is_replaced_only_on_request(tmp_path):
    source = model(tmp_path / "in", **{"config.json": "new", "vocab.txt": "same"})
    out = model(tmp_path / "out", **{"config.json": "own", "vocab.txt": "same"})
    (out / "model.safetensors").unlink()
    before = contents(out)
    assert "config.json: exists already, and differs" in refusal(source, "-o", "out/")
    assert contents(out) == before
    warning = run("sd-convert", source, "-fo", "out/").err
    assert "config.json" in warning and "vocab.txt" not in warning
    assert (out / "config.json").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "options", "there", "shadows"),
    [
        ("pytorch_model.bin", [], "model.safetensors", True),
        ("pytorch_model.bin", [], INDEX, True),
        ("pytorch_model.bin", SHARDED, "model.safetensors", True),
        ("adapter_model.bin", [], "adapter_model.safetensors", True),
        ("diffusion_pytorch_model.safetensors", [], f"diffusion_pytorch_{INDEX}", True),
        ("model.safetensors", [], "pytorch_model.bin", False),
        ("pytorch_model.fp16.bin", [], "model.safetensors", False),
    ],
)
def test_a_file_that_would_be_loaded_instead(name, options, there, shadows, tmp_path):
    source, out = model(tmp_path / "in", name) / name, model(tmp_path / "out", there)
    if shadows:
        assert f"would take {there}" in refusal(source, *options, "-o", "out/")
        assert os.listdir(out) == [there]
    assert (there in run("sd-convert", source, *options, "-fo", "out/").err) == shadows
    assert len(os.listdir(out)) > 1


def test_a_name_that_promises_the_inputs_container_is_refused(tmp_path):
    for name, mode in ("m.nemo", "w"), ("m.tar", "w"), ("m.tar.gz", "w:gz"):
        with tarfile.open(name, mode) as archive:
            archive.add("in.pt")
    with zipfile.ZipFile("m.zip", "w") as archive:
        archive.write("in.pt")
    shutil.copy(FIXTURES / "not_checkpoints/torchscript.pt", "m.pt")
    refused = "m.nemo:x.NEMO m.tar:x.tar m.tar.gz:x.tar.gz m.tar.gz:x.tar m.zip:x.zip m.pt:x.ptl"
    for source, output in (pair.split(":") for pair in refused.split()):
        assert "the name promises" in refusal(source, "-o", output)
        assert not os.path.exists(output)
    for source, output in ("m.tar", "a.pth.tar"), ("in.pt", "b.tar"), ("in.pt", "c.zip"):
        run("sd-convert", source, "-o", output)
        torch.testing.assert_close(torch.load(output), STATE)

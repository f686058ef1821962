"""Sharded checkpoints: reading, writing, and replacing a set as a whole."""

import json
import resource
import shutil
import signal
import subprocess
import zipfile

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from support import FIXTURES, bits, command, expected, listing, run, save, save_legacy

INDEXES = {"bin": "pytorch_model.bin.index.json", "safetensors": "model.safetensors.index.json"}


@pytest.fixture(params=INDEXES)
def folder(request, tmp_path):
    return shutil.copytree(
        FIXTURES / "sharded" / request.param,
        tmp_path / request.param,
        ignore=shutil.ignore_patterns("*.expected.json"),
        copy_function=shutil.copyfile,
    )


def index_in(folder):
    (index,) = folder.glob("*.index.json")
    return index


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def load_shard(path, **options):
    if path.suffix == ".safetensors":
        return load_file(path)
    return torch.load(path, weights_only=zipfile.is_zipfile(path), **options)


def load(folder):
    """The bits under each key, once the index and the shards are found to agree."""
    index = json.loads(index_in(folder).read_text())
    state = {}
    for name in set(index["weight_map"].values()):
        shard = load_shard(folder / name, map_location="cpu")
        assert set(shard) == {key for key, file in index["weight_map"].items() if file == name}
        state |= shard
    return {key: bits(state[key]) for key in index["weight_map"]}


def stripped(state):
    return {key.removeprefix("module."): value for key, value in state.items()}


@pytest.mark.parametrize("kind", INDEXES)
def test_an_index_or_its_folder_is_one_checkpoint(kind):
    index = FIXTURES / "sharded" / kind / INDEXES[kind]
    wanted = expected(index)
    for path in (index, index.parent):
        assert [{k: t[k] for k in wanted[0]} for t in listing(path, "--hash")] == wanted


def test_merging(folder, tmp_path):
    for name in ("one.pt", "one.safetensors"):
        run("sd-convert", folder, "-o", tmp_path / name)
        assert {k: bits(t) for k, t in load_shard(tmp_path / name).items()} == load(folder)


def test_prefix_tools_keep_shards_and_index_in_step(folder, tmp_path):
    index = json.loads(index_in(folder).read_text())
    index["metadata"] |= {"total_parameters": 75, "module.tied": "module.fc.weight"}
    index_in(folder).write_text(json.dumps(index | {"other": [1]}))
    (folder / "config.json").write_text("{}")
    before, names = load(folder), set(contents(folder))

    run("sd-strip-prefix", folder, "-o", f"{tmp_path}/out/")
    assert list(load(tmp_path / "out").items()) == list(stripped(before).items())
    assert set(contents(tmp_path / "out")) == names
    assert json.loads(index_in(tmp_path / "out").read_text()) == {
        "metadata": {"total_size": 308, "total_parameters": 75, "tied": "fc.weight"},
        "weight_map": stripped(index["weight_map"]),
        "other": [1],
    }
    run("sd-strip-prefix", folder, "-i")
    assert contents(folder) == contents(tmp_path / "out") | {"config.json": b"{}"}
    run("sd-add-prefix", index_in(folder), "-i")
    assert load(folder) == before and set(contents(folder)) == names


def test_map_location_and_legacy_shards(tmp_path):
    save_legacy({"a": torch.ones(2)}, tmp_path / "a.bin", "cuda:1")
    save({"b": torch.ones(3)}, tmp_path / "b.bin", "cuda:1")
    (tmp_path / "x.index.json").write_text('{"weight_map": {"a": "a.bin", "b": "b.bin"}}')
    run("sd-load", tmp_path, "--map-location", "cpu", "-i")
    assert [load_shard(tmp_path / f"{key}.bin")[key].sum() for key in "ab"] == [2, 3]
    assert run("sd-load", tmp_path / "a.bin", "--json").json["format"] == "legacy"


@pytest.mark.parametrize("format", ["zip", "safetensors"])
def test_division_by_size(format, tmp_path):
    state = {f"layer.{i}": torch.full((n,), float(i)) for i, n in enumerate([10, 10, 10, 99, 0, 5])}
    state["tied"] = state["layer.0"]
    source, out = save({"model": state, "epoch": 1}, tmp_path / "in.pt"), tmp_path / "out"
    run("sd-convert", source, "--format", format, "--max-shard-size", "100", "-o", f"{out}/")
    index = json.loads(index_in(out).read_text())
    stem, end = ("pytorch_model", "bin") if format == "zip" else ("model", "safetensors")
    homes = [1, 1, 2, 3, 3, 4, 1 if format == "zip" else 4]
    assert index_in(out).name == f"{stem}.{end}.index.json"
    assert list(index["weight_map"].values()) == [f"{stem}-{n:05}-of-00004.{end}" for n in homes]
    assert index["metadata"] == {"total_size": 536 if format == "zip" else 576}
    assert load(out) == {key: bits(tensor) for key, tensor in state.items()}
    first = out / index["weight_map"]["layer.0"]
    if format == "zip":
        shard = torch.load(first)
        assert shard["tied"].data_ptr() == shard["layer.0"].data_ptr()
    else:
        assert safe_open(first, "pt").metadata() == {"format": "pt"}


def test_module_versions_survive_shards(tmp_path):
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(9)).state_dict()
    run("sd-convert", save(state, tmp_path / "in.pt"), "--max-shard-size=40", "-o", tmp_path / "s")
    run("sd-convert", tmp_path / "s", "-o", tmp_path / "out.pt")
    assert torch.load(tmp_path / "out.pt")._metadata == state._metadata


def test_replacing_a_copy_of_the_index_spares_the_input(folder):
    index, before = index_in(folder), contents(folder)
    copy = shutil.copyfile(index, folder / f"copy_{index.name}")
    run("sd-strip-prefix", index, "-o", copy, "--force")
    assert before.items() < contents(folder).items()


def test_another_index_cannot_take_the_names_of_the_inputs_shards(folder):
    index, before = index_in(folder), contents(folder)
    other = folder / (index.name.split(".")[0] + ".index.json")
    kind = "zip" if folder.name == "bin" else "safetensors"
    result = run("sd-strip-prefix", index, "-o", other, "--format", kind, "--force", status=2)
    assert "is a shard of the input" in result.err and contents(folder) == before


def test_a_new_division_leaves_no_old_shard(folder):
    before = load(folder)
    for shard in folder.iterdir():
        shard.chmod(0o640)
    run("sd-convert", folder, "--dtype", "float32", "--max-shard-size", "110", "-i")
    run("sd-convert", folder, "--max-shard-size", "1MB", "-i")
    assert load(folder) == before and len(contents(folder)) == 2
    assert index_in(folder).stat().st_mode & 0o777 == 0o640


def test_links_into_a_cache_are_replaced_not_followed(folder, tmp_path):
    snapshot, before = tmp_path / "snapshot", contents(folder)
    snapshot.mkdir()
    for path in folder.iterdir():
        (snapshot / path.name).symlink_to(path)
    run("sd-strip-prefix", snapshot, "-i")
    assert contents(folder) == before and load(snapshot) == stripped(load(folder))


def test_nothing_is_replaced_unasked(folder, tmp_path):
    before, out = contents(folder), f"{tmp_path}/out/"
    shard = next(folder.glob("*00001*"))
    run("sd-strip-prefix", folder, "-n", "-o", out)
    assert not (tmp_path / "out").exists()
    run("sd-convert", folder, "-o", out)
    assert "--force" in run("sd-strip-prefix", folder, "-o", out, status=2).err
    run("sd-strip-prefix", folder, "-fo", out)
    assert "input itself" in run("sd-convert", folder, "-fo", f"{folder}/", status=2).err
    assert "shard of the input" in run("sd-convert", folder, "-fo", shard, status=2).err
    assert "index would no longer match" in run("sd-strip-prefix", shard, "-i", status=2).err
    assert contents(folder) == before and load(tmp_path / "out") == stripped(load(folder))


def test_a_folder_with_two_checkpoints_asks_which(folder):
    other = "safetensors" if folder.name == "bin" else "zip"
    run("sd-convert", folder, "--format", other, "-fo", f"{folder}/")
    err = run("sd-load", folder, status=2).err
    assert all(name in err for name in INDEXES.values())
    run("sd-diff", *(folder / name for name in INDEXES.values()))


def test_a_set_that_does_not_fit_together_names_the_file(folder, tmp_path):
    path = index_in(folder)
    weights = json.loads(path.read_text())["weight_map"]
    first, last = weights["module.bn.bias"], weights["module.fc.bias"]
    shutil.copy(folder / last, tmp_path / last)

    def refusal(weight_map):
        path.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
        return run("sd-load", folder, status=2).err

    assert f"places 'ghost' in {last}, which lacks it" in refusal(weights | {"ghost": last})
    assert f"{first}: holds 'module.bn.bias', which its index places in {last}" in refusal(
        {"module.bn.weight": first} | weights | {"module.bn.bias": last}
    )
    fewer = {key: file for key, file in weights.items() if key != "module.fc.bias"}
    assert f"{last}: holds 'module.fc.bias', which its index lacks" in refusal(fewer)
    for outside in (f"../{last}", str(tmp_path / last)):
        assert f"{path.name}: names '{outside}'" in refusal({"module.fc.bias": outside})
    assert "no safetensors or torch.save file" in refusal({"w": path.name})
    assert "names no file" in refusal({"w": 3})
    assert "no weight_map" in refusal([])
    (folder / last).unlink()
    assert f"{last}: cannot open" in refusal(weights)


def limited(kind, limit):
    def apply():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(kind, (limit, limit))

    return apply


@pytest.mark.parametrize("format", ["zip", "safetensors"])
def test_a_failure_midway_leaves_the_old_set(format, tmp_path):
    state = {"module.small": torch.ones(9), "module.large": torch.ones(9999)}
    source, out = save(state, tmp_path / "in.pt"), tmp_path / "out"
    arguments = [source, "--format", format, "--max-shard-size=99", "-o", out]
    full = limited(resource.RLIMIT_FSIZE, 9999)
    run("sd-convert", *arguments, status=2, preexec_fn=full)
    assert not out.exists()
    run("sd-convert", *arguments)
    before = contents(out)
    assert "00002-of-00002" in run("sd-strip-prefix", out, "-i", status=2, preexec_fn=full).err
    assert contents(out) == before


def test_more_shards_than_descriptors(tmp_path):
    state = {f"module.{i}": torch.tensor([i]) for i in range(60)}
    source, out = save(state, tmp_path / "in.pt"), tmp_path / "out"
    few = limited(resource.RLIMIT_NOFILE, 40)
    run("sd-convert", source, "--max-shard-size=1", "-o", out, preexec_fn=few)
    run("sd-strip-prefix", out, "-i", preexec_fn=few)
    assert load(out) == {str(i): bits(torch.tensor([i])) for i in range(60)}
    assert len(contents(out)) == 61


NAMING_CALLS = ["linkat", "link", "rename", "renameat", "renameat2", "unlink", "unlinkat", "fsync"]


def tampered(folder, call, tampering):
    """Runs sd-strip-prefix -i while strace tampers with one of its system calls."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    strace = ["strace", "-o", "/dev/null", f"--trace=?{call}", f"--inject=?{call}:{tampering}"]
    # LeakSanitizer cannot work under a tracer.
    tool = ["env", "LSAN_OPTIONS=detect_leaks=0", *command("sd-strip-prefix", folder, "-i")]
    return subprocess.run([*strace, *tool], capture_output=True, text=True)


@pytest.mark.parametrize("fault", ["signal=KILL", "error=EIO"])
def test_an_edit_that_stops_anywhere_is_wholly_old_or_wholly_new(folder, fault, tmp_path):
    old, outcomes = load(folder), set()
    for call in NAMING_CALLS:
        for nth in range(1, 12):
            copy = shutil.copytree(folder, tmp_path / f"{call}{nth}")
            status = tampered(copy, call, f"{fault}:when={nth}").returncode
            state = load(copy)
            assert state in (old, stripped(old))
            if status >= 0:
                assert contents(copy) == contents(folder) if status else state != old
            outcomes.add((status, state == old))
            run("sd-strip-prefix", copy, "-i")
            assert load(copy) == stripped(old)
            if status == 0 and (nth > 3 or fault == "signal=KILL"):
                break
    stopped = {(-9, True), (-9, False)} if fault == "signal=KILL" else {(2, True)}
    assert outcomes == stopped | {(0, False)}


def test_without_hard_links_the_interim_names_stay(folder):
    old, names = load(folder), set(contents(folder))
    done = tampered(folder, "link", "error=EPERM")
    if "interim" not in done.stderr and done.returncode == 0:
        pytest.skip("this C library makes hard links through another system call")
    assert load(folder) == stripped(old) and len(contents(folder)) == len(names)
    run("sd-add-prefix", folder, "-i")
    assert load(folder) == old and set(contents(folder)) == names


def test_a_folder_with_one_safetensors_file_keeps_its_format(tmp_path):
    source = FIXTURES / "prefix/dataparallel.pt"
    run("sd-convert", source, "--format", "safetensors", "-o", f"{tmp_path}/in/")
    run("sd-strip-prefix", tmp_path / "in", "-o", f"{tmp_path}/out/")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.safetensors"]
    run("sd-diff", source, tmp_path / "out", "--ignore-prefix")


def with_extras(tmp_path):
    """A zip shard with a record of its own, and a legacy one with bytes after its stream."""
    folder = tmp_path / "model"
    folder.mkdir()
    names = {"module.a.weight": "one.bin", "module.b.weight": "two.bin"}
    save({"module.a.weight": torch.ones(3)}, folder / "one.bin")
    save_legacy({"module.b.weight": torch.zeros(2)}, folder / "two.bin")
    with zipfile.ZipFile(folder / "one.bin", "a") as archive:
        archive.writestr(archive.namelist()[0].split("/")[0] + "/notes.txt", "precious")
    with open(folder / "two.bin", "ab") as file:
        file.write(b"signature")
    (folder / INDEXES["bin"]).write_text(json.dumps({"metadata": {}, "weight_map": names}))
    return folder


def notes_in(path):
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith("/notes.txt")]


def test_in_place_keeps_what_else_a_shard_holds(tmp_path):
    folder = with_extras(tmp_path)
    before = load(folder)
    assert run("sd-strip-prefix", folder, "-i").err == ""
    assert load(folder) == stripped(before)
    assert notes_in(folder / "one.bin") == [b"precious"]
    assert (folder / "two.bin").read_bytes().endswith(b"signature")


def test_a_copy_tells_of_what_its_shards_cannot_keep(tmp_path):
    out = tmp_path / "out"
    err = run("sd-strip-prefix", with_extras(tmp_path), "-o", f"{out}/").err
    assert "bytes that follow" in err and "notes.txt" not in err
    assert (notes_in(out / "one.bin"), notes_in(out / "two.bin")) == ([b"precious"], [])


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors", "a.safetensors.index.json"])
def test_other_outputs_tell_once_of_a_shards_record(tmp_path, name):
    err = run("sd-convert", with_extras(tmp_path), "-o", tmp_path / name).err
    assert err.count("'notes.txt' is left out") == 1


@pytest.mark.parametrize(
    ("arguments", "loss"),
    [
        (["sd-convert", "--max-shard-size", "1GB"], "one.bin: left unchanged, since its record"),
        (["sd-rename", "--drop", "module.b.weight"], "two.bin: left unchanged, since the bytes"),
    ],
)
def test_in_place_refuses_to_lose_what_else_a_shard_holds(tmp_path, arguments, loss):
    folder = with_extras(tmp_path)
    before = contents(folder)
    assert loss in run(*arguments, folder, "-i", status=2).err
    assert contents(folder) == before


@pytest.mark.parametrize("numbers", ["00001-of-00003", "00001-of-000003", "000001-of-000003"])
def test_one_shard_is_not_parted_from_its_index(numbers, tmp_path):
    before = (FIXTURES / "safetensors/dataparallel.safetensors").read_bytes()
    path = tmp_path / f"model-{numbers}.safetensors"
    path.write_bytes(before)
    refusal = run("sd-strip-prefix", path, "-i", status=2).err
    assert "it is one shard" in refusal and "--force" in refusal and path.read_bytes() == before
    run("sd-strip-prefix", path, "-i", "--force")
    assert path.read_bytes() != before

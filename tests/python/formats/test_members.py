"""Finding every checkpoint in a file, an archive or a folder, and choosing one."""

import io
import json
import os
import pickle
import shutil
import tarfile
import zipfile
import zlib

import numpy
import pytest
import safetensors.torch
import torch
from support import FIXTURES, described, hashed, run


def weights(seed):
    return {"module.w": torch.arange(40.0) + seed}


def saved(value, kind="zip"):
    if kind == "pickle":
        return pickle.dumps(value)
    if kind == "safetensors":
        return safetensors.torch.save(value)
    buffer = io.BytesIO()
    torch.save(value, buffer, _use_new_zipfile_serialization=kind == "zip")
    return buffer.getvalue()


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def folder(path, files):
    for name, data in files.items():
        written(path / name, data)
    return path


def zipped(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def deflated(path, files):
    return zipped(path, files, zipfile.ZIP_DEFLATED)


def tarred(path, files, mode="w"):
    with tarfile.open(path, mode, format=tarfile.USTAR_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def gzipped_tar(path, files):
    return tarred(path, files, "w:gz")


def member(path, name):
    tensors = run("sd-load", path, "--member", name, "--json", "--hash").json["tensors"]
    return [(tensor["path"][-1], tensor["shape"], tensor["sha256"]) for tensor in tensors]


def verdicts(path, *args, status=0):
    report = run("sd-verify", path, "--json", *args, status=status).json
    assert report["ok"] == (status == 0)
    return {entry["member"]: entry["ok"] for entry in report["members"]}


def not_checked(tool, *args):
    return {item["file"] for item in run(tool, *args, "--json").json["not_checked"]}


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "kinds",
    ["zip zip zip", "legacy legacy", "pickle pickle", "zip legacy pickle", "legacy pickle zip"],
)
def test_saves_in_a_row(kinds, tmp_path):
    data = [saved(weights(i), kind) for i, kind in enumerate(kinds.split())]
    names = [str(i + 1) for i in range(len(data))]
    path = written(tmp_path / "a.pt", b"".join(data))
    assert hashed(path) == described(weights(0))
    for i, name in enumerate(names):
        assert member(path, name) == described(weights(i))
    assert ", ".join(map(repr, names)) in run("sd-load", path, "--member", "7", status=2).err
    # torch.load misreads a zip that another save follows.
    misread = kinds.startswith("zip")
    assert verdicts(path, status=int(misread)) == {n: n != "1" or not misread for n in names}
    assert verdicts(path, "--member", "1") == {"1": True}
    out = tmp_path / "out.safetensors"
    assert "'2'" in run("sd-convert", path, "-o", out, status=2).err
    run("sd-convert", path, "--member", "2", "-o", out)
    assert described(safetensors.torch.load_file(out)) == described(weights(1))
    for name in "1", "2":
        assert "in place" in run("sd-strip-prefix", path, "--member", name, "-if", status=2).err
    run("sd-strip-prefix", path, "-i", status=0 if kinds.startswith("legacy") else 2)
    assert path.read_bytes().endswith(b"".join(data[1:]))


@pytest.mark.parametrize("kind", ["zip", "legacy"])
@pytest.mark.parametrize("header", [pickle.dumps(41) * 2, b"MODEL v3\n"], ids=["pickles", "text"])
def test_a_save_after_a_header(header, kind, tmp_path):
    path = written(tmp_path / "a.pt", header + saved(weights(0), kind))
    run("sd-repair", path, "-o", tmp_path / "out.pt")
    assert described(torch.load(tmp_path / "out.pt", weights_only=False)) == described(weights(0))
    assert not_checked("sd-verify", path) == {"from byte 0"}
    assert not_checked("sd-diff", path, tmp_path / "out.pt") == {"from byte 0"}
    run("sd-strip-prefix", path, "-if", status=2)


@pytest.mark.parametrize("kind", ["zip", "legacy"])
@pytest.mark.parametrize("harm", ["cut", "stump", "start"])
def test_a_damaged_further_save_is_not_absent(harm, kind, tmp_path):
    later = saved(weights(1), kind)
    later = {"cut": later[:-99], "stump": later[:3], "start": bytes(20) + later[20:]}[harm]
    path = written(tmp_path / "a.pt", saved(weights(0), kind) + later)
    assert member(path, "1") == described(weights(0))
    assert not verdicts(path, status=2 if harm == "start" else 1)["2"]
    run("sd-convert", path, "-o", tmp_path / "out.safetensors", status=2)


def test_a_save_without_its_end_does_not_borrow_the_next_ones(tmp_path):
    first = saved(weights(0))
    path = written(tmp_path / "a.pt", first[:-22] + bytes(22) + saved(weights(1)))
    assert member(path, "2") == described(weights(1))
    assert verdicts(path, status=1) == {"1": False, "2": True}


def test_an_edit_in_place_is_no_further_save(tmp_path):
    path = written(tmp_path / "a.pt", saved(weights(0)))
    run("sd-strip-prefix", path, "-i")
    edited = described(torch.load(path))
    written(path, path.read_bytes() + saved(weights(1)))
    assert (member(path, "1"), member(path, "2")) == (edited, described(weights(1)))


@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_a_checkpoint_in_a_tensor_is_no_further_save(kind, tmp_path):
    inner = saved(weights(1))
    outer = {"blob": torch.tensor(list(inner), dtype=torch.uint8), "after": torch.ones(99)}
    data = saved(outer, kind)
    path = written(tmp_path / "a.pt", data + saved(weights(2)))
    assert (member(path, "1"), member(path, "2")) == (described(outer), described(weights(2)))
    start = data.index(inner)
    if kind == "zip":
        assert verdicts(written(path, data[: start + len(inner)]), status=1) == {"1": False}
        run("sd-load", written(path, bytes(start) + data[start:]), status=2)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_a_checkpoint_nested_as_bytes(kind, protocol, tmp_path):
    net = {"classes": numpy.arange(3), "cuda_dependent_attributes_": saved(weights(0), kind)}
    path = written(tmp_path / "net.pkl", pickle.dumps(net, protocol))
    assert hashed(path) == described(weights(0))
    assert not_checked("sd-verify", path) == {"from byte 0"}


def test_checkpoints_nested_in_a_checkpoint(tmp_path):
    inner = saved(weights(1))
    outer = {**weights(0), "a": flipped(inner, inner.index(b"\0\0\x80?")), "b": saved(weights(2))}
    path = written(tmp_path / "a.pt", saved(outer))
    assert (hashed(path), member(path, "3")) == (described(weights(0)), described(weights(2)))
    assert verdicts(path, status=1) == {"1": True, "2": False, "3": True}
    run("sd-load", path, "--map-location", "cpu", "-o", tmp_path / "out.pt")
    assert torch.load(tmp_path / "out.pt")["b"] == outer["b"]


DEEP = "deep/" * 25 + "critic.safetensors"
SEVERAL = {
    "data": b'{"gamma": 0.99}',
    "args.pkl": pickle.dumps({"lr": 0.1}),
    "policy.pth": saved(weights(0)),
    "policy.optimizer.pth": saved(weights(1), "legacy") + saved(weights(2), "legacy"),
    DEEP: saved(weights(3), "safetensors"),
}
NAMES = ["policy.pth", "policy.optimizer.pth", "policy.optimizer.pth/2", DEEP]


@pytest.mark.parametrize("pack", [folder, zipped, deflated, tarred, gzipped_tar])
def test_members_are_chosen_verified_and_compared(pack, tmp_path):
    path = pack(tmp_path / "a", SEVERAL)
    err = run("sd-load", path, status=2).err
    assert "--member" in err and "'policy.pth'" in err and "args.pkl" not in err
    assert "'policy.pth'" in run("sd-load", path, "--member", "critic", status=2).err
    for i, name in enumerate(NAMES):
        assert member(path, name) == described(weights(i))
    assert verdicts(path) == dict.fromkeys(NAMES, True)
    assert not_checked("sd-verify", path) == ({"data", "args.pkl"} if pack is tarred else set())
    plain = written(tmp_path / "plain.pt", SEVERAL["policy.pth"])
    run("sd-diff", path, plain, "--member", "policy.pth")
    run("sd-strip-prefix", path, "--member", "policy.pth", "-i", status=0 if pack is folder else 2)

    changed = {**SEVERAL, DEEP: saved(weights(4), "safetensors"), "extra.pt": saved({})}
    other = pack(tmp_path / "b", changed)
    report = run("sd-diff", pack(path, SEVERAL), other, "--json", status=1).json
    assert {m["member"]: m["equal"] for m in report["members"]} == {n: n != DEEP for n in NAMES}
    assert (report["equal"], report["member"]) == (False, DEEP)
    assert report["differences"][0]["path"] == ["module.w"]
    assert "extra.pt" in {item["file"] for item in report["not_checked"]}


def test_damage_in_any_member_of_a_zip(tmp_path):
    data = zipped(tmp_path / "a.zip", SEVERAL).read_bytes()
    for name, content in SEVERAL.items():
        path = written(tmp_path / "a.zip", flipped(data, data.index(content) + len(content) // 2))
        assert [n for n, ok in verdicts(path, status=1).items() if not ok] == [name]


def test_a_tar_that_is_cut_off_in_a_header(tmp_path):
    path = tarred(tmp_path / "a.tar", {"a.pt": saved(weights(0)), "b.pt": saved(weights(1))})
    data = path.read_bytes()
    written(path, data[: data.index(b"./b.pt") + 200])
    assert verdicts(path, status=2) == {"a.pt": True, "(rest)": False}


def test_unpacked_checkpoints_in_one_zip(tmp_path):
    files = {}
    for i in range(2):
        with zipfile.ZipFile(io.BytesIO(saved(weights(i)))) as archive:
            files |= {n.replace("archive", f"run/{i}"): archive.read(n) for n in archive.namelist()}
    path = deflated(tmp_path / "a.zip", files)
    assert member(path, "run/1") == described(weights(1))
    assert verdicts(path) == {"run/0": True, "run/1": True}


@pytest.mark.parametrize(
    ("usual", "others"),
    [
        ("model.safetensors", ["optimizer.pt", "adapter_model.safetensors", "rank8.pt"]),
        ("pytorch_model.bin", ["training_args.bin"]),
        ("adapter_model.bin", ["optimizer.pt"]),
        ("diffusion_pytorch_model.safetensors", ["diffusion_pytorch_model.fp16.safetensors"]),
        ("diffusion_pytorch_model.fp16.safetensors", ["ema/model.safetensors"]),
        ("runs/last.ckpt", []),
        ("consolidated.00.pth", []),
    ],
)
def test_the_usual_checkpoint_of_a_folder(usual, others, tmp_path):
    files = {usual: saved(weights(0)), "config.json": b"{}", "args.pkl": pickle.dumps({})}
    path = folder(tmp_path / "a", files | dict.fromkeys(others, saved(weights(1))))
    os.symlink(".", path / "loop")
    assert hashed(path) == described(weights(0))
    assert not_checked("sd-diff", path, path / usual) == set(others)
    assert not_checked("sd-diff", path, path, path / usual) == set(others)


def test_a_training_folder_is_verified_and_compared_whole(tmp_path):
    a = shutil.copytree(FIXTURES / "sharded/safetensors", tmp_path / "a")
    shutil.copytree(FIXTURES / "distributed/dcp_2ranks", a / "step/dcp")
    written(a / "optimizer.pt", saved(weights(0)))
    index = "model.safetensors.index.json"
    assert verdicts(a) == {index: True, "optimizer.pt": True, "step/dcp": True}
    assert member(a, "step/dcp") == hashed(a / "step/dcp")
    run("sd-load", a, "--member", "../a/optimizer.pt", status=2)
    b = shutil.copytree(a, tmp_path / "b")
    written(b / "more.pt", saved({}))
    assert "'more.pt' (a checkpoint that only B has)" in run("sd-diff", a, b).out
    written(b / "optimizer.pt", saved(weights(1)))
    run("sd-diff", a, b, status=1)
    os.truncate(b / "optimizer.pt", 900)
    assert "optimizer.pt" in run("sd-diff", a, b, "--json", status=2).json["error"]["message"]
    assert "optimizer.pt: warning: damaged" in run("sd-verify", "-q", b, status=1).err
    report = run("sd-verify", a, b, "--json", status=1).json["files"]
    assert [(r["format"], r["ok"]) for r in report] == [
        ("sharded-safetensors", ok) for ok in (True, False)
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "iter_0000001/mp_rank_0{}/model_optim_rng.pt",
        "model-0000{}-of-00003.safetensors",
    ],
)
def test_parts_of_a_model_are_not_the_model(pattern, tmp_path):
    names = [pattern.format(rank) for rank in (1, 2)]
    for count in (1, 2):
        path = folder(tmp_path / "a", dict.fromkeys(names[:count], saved(weights(0))))
        err = run("sd-convert", path, "-o", tmp_path / "out.pt", status=2).err
        assert "parts of one model" in err and "--member" not in err
    assert verdicts(path) == dict.fromkeys(names, True)


class NumpyArrayWrapper:
    def __init__(self):
        self.shape = (3,)


@pytest.mark.parametrize("pack", [bytes, zlib.compress])
def test_a_joblib_file_is_not_damaged(pack, tmp_path):
    data = pickle.dumps([NumpyArrayWrapper(), torch.ones(2)], 2)
    data = data.replace(f"c{__name__}\n".encode(), b"cjoblib.numpy_pickle\n")
    end = data.index(b"sb") + 2
    data = pack(data[:end] + b"\2\xff\xff" + numpy.arange(3.0).tobytes() + data[end:])
    path = folder(tmp_path / "a", {"scaler.joblib": data, "model.pt": saved(weights(0))})
    assert "is a joblib file" in run("sd-verify", path / "scaler.joblib", status=2).err
    assert not_checked("sd-verify", path) == {"scaler.joblib"}
    assert hashed(path) == described(weights(0))


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_of_numpy_arrays(protocol, tmp_path):
    zoo = {"model": {"w": numpy.arange(999.0)}, "__author__": "Zoë \\ \U0001f600\n"}
    path = written(tmp_path / "zoo.pkl", pickle.dumps(zoo, protocol))
    run("sd-load", path, "--map-location", "cpu", "-o", tmp_path / "out.pt")
    loaded = torch.load(tmp_path / "out.pt", weights_only=False)
    assert loaded["__author__"] == zoo["__author__"]
    assert numpy.array_equal(loaded["model"]["w"], zoo["model"]["w"])


def test_a_pickle_of_numpy_arrays_from_python_2(tmp_path):
    data = (
        b"(dp0\nS'it\\'s'\np1\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\n"
        b"tR(I1\n(I2\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
        b"S'\\x00\\x00\\x80?\\n\\\\\\t@'\ntbs."
    )
    path = written(tmp_path / "old.pkl", data)
    run("sd-load", path, "--map-location", "cpu", "-o", tmp_path / "out.pt")
    loaded = torch.load(tmp_path / "out.pt", weights_only=False, encoding="latin1")
    assert numpy.array_equal(loaded["it's"], pickle.loads(data, encoding="latin1")["it's"])


SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"d": SHARDS[0]}, ["d"]),
        ({"a": SHARDS[1]}, []),
        ({"a": "absent.safetensors"}, []),
        ({"a": 7}, []),
        ({"a": None}, []),
        ({"c": SHARDS[0]}, []),
        ({"c": None}, []),
    ],
    ids=str,
)
def test_one_wrong_entry_of_an_index_is_repaired(change, lost, tmp_path):
    state = {key: torch.full((2,), float(i)) for i, key in enumerate("abc")}
    homes = {"a": SHARDS[0], "b": SHARDS[0], "c": SHARDS[1]}
    for name in SHARDS:
        shard = {key: state[key] for key in state if homes[key] == name}
        written(tmp_path / "m" / name, saved(shard, "safetensors"))
    index = {"weight_map": {key: home for key, home in (homes | change).items() if home}}
    written(tmp_path / "m/model.safetensors.index.json", json.dumps(index).encode())
    run("sd-verify", tmp_path / "m", status=1)
    out = tmp_path / "out.safetensors"
    report = run("sd-repair", tmp_path / "m", "-o", out, "--json", status=len(lost)).json
    assert [item["path"] for item in report["lost"]] == [[key] for key in lost]
    assert sorted(described(safetensors.torch.load_file(out))) == described(state)


def test_a_save_appended_to_a_shard_is_not_lost(tmp_path):
    data = saved(weights(0)) + saved(weights(1))
    index = json.dumps({"weight_map": {"module.w": "a.bin"}}).encode()
    path = folder(tmp_path / "m", {"a.bin": data, "pytorch_model.bin.index.json": index})
    assert "a.bin/2" in run("sd-strip-prefix", path, "-i", status=2).err
    assert (path / "a.bin").read_bytes() == data

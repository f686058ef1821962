"""sd-repair: PyTorch loads what it writes, and finds every kept tensor bit for bit."""

import collections
import io
import json
import random
import shutil
import struct
import zipfile

import pytest
import safetensors.torch
import torch
from damage import (
    FORMATS,
    check_repair,
    extents,
    flipped,
    overwritten,
    paths,
    records,
    repair,
    same,
    serialize,
    tensors_in,
    verify,
    weights,
)
from support import FIXTURES, load_trusted, run, save, snapshot

Pair = collections.namedtuple("Pair", "first second")
MODEL = weights(1)
KEYS = list(MODEL)


def without(*lost):
    return set(KEYS) - {KEYS[i] for i in lost}


def damage_in(value, tensor):
    data = serialize(value)
    return flipped(data, extents(data, {0: tensor})[0][5])


@pytest.mark.parametrize("kind", FORMATS)
def test_a_sound_file_is_copied(tmp_path, kind):
    assert check_repair(tmp_path, serialize(MODEL, kind), MODEL, status=0) == set(KEYS)


@pytest.mark.parametrize("kind", ["zip", "no_crc"])
@pytest.mark.parametrize("missing", [1, 22, 98, 300, "all"])
def test_a_cut_directory_loses_nothing(tmp_path, kind, missing):
    value = {"epoch": 3, "model": MODEL, "history": [0.5, ("a", None)]}
    data = serialize(value, kind)
    data = data[: data.index(b"PK\1\2") if missing == "all" else -missing]
    with pytest.raises((RuntimeError, OSError)):
        torch.load(io.BytesIO(data))
    report, loaded = repair(tmp_path, data, status=0)
    assert snapshot(loaded) == snapshot(value)
    assert "cut off" in report["structure"][0]["reason"]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_keeps_exactly_the_tensors_before_it(tmp_path, kind):
    data = serialize(MODEL, kind)
    places = extents(data, MODEL)
    first = min(place.start for place in places.values())
    cuts = random.Random(kind).sample(range(first, len(data)), 25)
    cuts += [places[KEYS[3]].stop + step for step in (-1, 0, 2, 5, 8, 15, 16, 20, 50)]
    for cut in cuts:
        whole = {key for key, place in places.items() if place.stop <= cut}
        assert check_repair(tmp_path, data[:cut], MODEL) == whole, cut


@pytest.mark.parametrize(
    "name",
    [
        "training/lightning_style.ckpt",
        "legacy/v1_1_training.pth",
        "zip_v1_10/training.pth",
        "whole_model/model.pt",
        "tensors/views.pt",
        "container/alignment4096.pt",
        "constructed/big_endian.pt",
    ],
)
def test_fixtures_cut_anywhere(tmp_path, name):
    data, original = (FIXTURES / name).read_bytes(), load_trusted(FIXTURES / name)
    counts = []
    for cut in sorted(random.Random(name).sample(range(1, len(data)), 40)):
        kept = check_repair(tmp_path, data[:cut], original)
        counts.append(-1 if kept is None else len(kept))
        assert not verify(tmp_path, data[:cut], status=1)["ok"]
    assert counts == sorted(counts) and counts[-1] > 0


@pytest.mark.parametrize("kind", FORMATS)
def test_nothing_is_made_of_a_cut_description(tmp_path, kind):
    report, _ = repair(tmp_path, serialize(MODEL, kind)[:300], status=2)
    assert "cut off" in report["error"]["message"]
    assert "can save nothing" in report["error"]["advice"]


def test_a_changed_pickle_is_not_trusted(tmp_path):
    data = serialize(MODEL).replace(b"layer3", b"layer9", 1)
    for cut in (None, -100):
        report, _ = repair(tmp_path, data[:cut], status=2)
        assert "pickle" in report["error"]["message"]


def test_a_flipped_bit_costs_its_tensor_at_most(tmp_path):
    value = weights(2, count=3, rows=1)
    data = serialize(value)
    places = extents(data, value)
    start = records(data)["data.pkl"][1].stop
    chance = random.Random(5)
    for offset in chance.sample(range(start, len(data)), 250):
        kept = check_repair(tmp_path, flipped(data, offset, chance.randrange(8)), value)
        assert kept == {key for key, place in places.items() if offset not in place}, offset


@pytest.mark.parametrize("kind", ["zip", "no_crc", "legacy"])
@pytest.mark.parametrize("fill", [b"\0", b"\xa5"])
@pytest.mark.parametrize("cut", [None, -150])
def test_a_destroyed_stretch_in_the_middle(tmp_path, kind, fill, cut):
    data = serialize(MODEL, kind)
    places = extents(data, MODEL)
    order = sorted(places, key=lambda key: places[key].start)
    start, stop = places[order[2]][900], places[order[4]][900]
    damaged = overwritten(data, start, fill * (stop - start))[:cut]
    lost = set(order[2:5]) | ({order[-1]} if cut and kind == "legacy" else set())
    assert check_repair(tmp_path, damaged, MODEL, status=1) == set(KEYS) - lost


def test_data_is_found_by_its_checksum_without_its_header(tmp_path):
    data = serialize(MODEL)
    header, place = records(data)["data/3"]
    damaged = overwritten(data, header - 16, bytes(place.start - header + 16))
    assert check_repair(tmp_path, damaged, MODEL, status=0) == set(KEYS)


def test_a_damaged_compressed_record(tmp_path):
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(serialize(MODEL))) as plain,
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as out,
    ):
        for name in plain.namelist():
            out.writestr(name, plain.read(name))
    data = packed.getvalue()
    damaged = overwritten(data, records(data)["data/2"][1].start, b"\xff" * 50)
    assert check_repair(tmp_path, damaged, MODEL, status=1) == without(2)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_tail_of_zeros_is_never_kept(tmp_path, kind):
    data = serialize(MODEL, kind)
    places = extents(data, MODEL)
    chance = random.Random(kind)
    for key, place in places.items():
        start = place.start + 200 * chance.randrange(1, 30) + chance.randrange(8, 100)
        damaged = data[:start].ljust(len(data), b"\0")
        whole = {other for other in places if places[other].stop <= start}
        assert check_repair(tmp_path, damaged, MODEL, status=1) == whole, key
        assert paths(verify(tmp_path, damaged, status=1)["damaged"]) == {
            (other,) for other in set(KEYS) - whole
        }


@pytest.mark.parametrize("kind", ["legacy", "safetensors"])
def test_saved_zeros_at_the_end_are_kept_with_a_warning(tmp_path, kind):
    padded = torch.cat([torch.randn(30, 50), torch.zeros(4, 50)])
    mask = torch.cat([torch.ones(90, dtype=torch.int64), torch.zeros(38, dtype=torch.int64)])
    for tensor in (torch.zeros(500), padded, mask):
        data = serialize({"a": tensor}, kind)
        assert check_repair(tmp_path, data, {"a": tensor}, status=0) == {"a"}
        assert "zero bytes" in verify(tmp_path, data, status=0)["remarks"][0]["reason"]


def interleaved(a, b, chance, block=4096):
    """As two writers leave a file: each block is that of whichever came last."""
    blocks = range(0, max(len(a), len(b)), block)
    return b"".join(
        (first := chance.choice([a, b])[i : i + block])
        + max(a, b, key=len)[i + len(first) : i + block]
        for i in blocks
    )


@pytest.mark.parametrize("note", ["", "x" * 200], ids=["one layout", "two layouts"])
def test_two_saves_are_never_mixed(tmp_path, note):
    a = {"rank": 0, "note": "", "model": weights(1)}
    b = {"rank": 1, "note": note, "model": weights(2)}
    chance = random.Random(7)
    x, y = serialize(a), serialize(b)
    cuts = chance.sample(range(2000, len(x) - 2000), 8)
    mixes = [p[:cut] + q[cut:] for cut in cuts for p, q in ((x, y), (y, x))]
    mixes += [interleaved(x, y, chance, 16384) for _ in range(16)]
    kept = 0
    for data in mixes:
        report, loaded = repair(tmp_path, data)
        sources = [
            value
            for value in (a, b)
            if all(same(tensor, value["model"][key]) for key, tensor in loaded["model"].items())
        ]
        assert sources
        assert loaded["rank"] in [value["rank"] for value in sources] or report["doubtful"]
        assert paths(report["lost"]) == {("model", key) for key in set(KEYS) - set(loaded["model"])}
        kept += len(loaded["model"])
    assert kept >= 3 * len(mixes)


def test_two_ranks_with_equal_weights(tmp_path):
    a, b = ({**MODEL, "running_mean": torch.full((9,), rank + 0.5)} for rank in (0, 1))
    x = save(a, tmp_path / "a.pt", "cuda:0").read_bytes()
    y = save(b, tmp_path / "a.pt", "cuda:1").read_bytes()
    directory = x.index(b"PK\1\2")
    data = y[:directory] + x[directory:]
    assert check_repair(tmp_path, data, a, status=1) == set(KEYS)
    report, loaded = repair(tmp_path, data, "--keep-doubtful", status=1)
    assert "two saves" in report["structure"][0]["reason"]
    assert paths(report["doubtful"]) == {("running_mean",)} and not report["lost"]
    assert snapshot(loaded) == snapshot(b)


@pytest.mark.parametrize("kind", ["zip", "no_crc"])
def test_a_short_save_over_a_long_one(tmp_path, kind):
    short, long = serialize(MODEL, kind), serialize(weights(2, count=12), kind)
    data = short + long[len(short) :]
    assert check_repair(tmp_path, data, MODEL, status=0) == set(KEYS)


@pytest.mark.parametrize("kind", ["no_crc", "legacy", "safetensors"])
def test_without_checksums_two_saves_leave_nothing_sure(tmp_path, kind):
    x, y = serialize(MODEL, kind), serialize({"a" * 150: torch.ones(99), **weights(2)}, kind)
    data = x[: len(x) // 2] + y[len(x) // 2 :]
    assert check_repair(tmp_path, data, MODEL, status=1) == set()
    report, loaded = repair(tmp_path, data, "--keep-doubtful", status=1)
    assert loaded and paths(report["doubtful"]) == set(tensors_in(loaded))


def test_a_shifted_save_is_doubted_without_a_directory(tmp_path):
    x = serialize({"note": "", "model": MODEL})
    y = serialize({"note": "x" * 200, "model": weights(2)})
    for first, second, model in ((x, y, MODEL), (y, x, weights(2))):
        cut = records(first)["data/3"][1][1000]
        data = first[:cut] + second[cut : second.index(b"PK\1\2")]
        assert check_repair(tmp_path, data, {"model": model}, status=1) == set(KEYS[:3])


def test_a_checkpoint_within_a_cut_tensor_is_only_data(tmp_path):
    inner = serialize({"x": torch.ones(3), "y": torch.full((100,), 7.0)})
    value = {"blob": torch.frombuffer(bytearray(inner), dtype=torch.uint8), "w": torch.randn(100)}
    data = serialize(value)
    assert check_repair(tmp_path, data[: data.index(inner) + len(inner) - 10], value) == set()


def test_positions_ties_and_other_values_survive(tmp_path):
    bad, good = torch.randn(20), torch.randn(7)
    sparse = torch.sparse_coo_tensor(torch.arange(20)[None], bad, check_invariants=True)
    value = {
        "tied": bad,
        "view": bad[3:],
        "list": [1, bad, good],
        "tuple": (bad, 2),
        "pair": Pair(bad, good),
        "keyed": {bad: 1, "k": 2},
        "sparse": sparse,
        "parameter": torch.nn.Parameter(bad),
    }
    report, loaded = repair(tmp_path, damage_in(value, bad), status=1)
    wanted = {"list": [1, None, good], "tuple": (None, 2), "pair": Pair(None, good)}
    assert snapshot(loaded) == snapshot({**wanted, "keyed": {"k": 2}})
    assert paths(report["lost"]) == {
        *[(key,) for key in ("tied", "view", "sparse", "parameter")],
        ("list", 1),
        ("tuple", 0),
        ("pair", 0),
    }


def test_a_whole_model_loses_only_the_tensor(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    model[1].cache = torch.randn(9)
    assert check_repair(tmp_path, damage_in(model, model[0].weight), model) is not None
    report, loaded = repair(tmp_path, damage_in(model, model[1].cache), status=1)
    assert paths(report["lost"]) == {("_modules", "1", "cache")}
    assert not hasattr(loaded[1], "cache")
    assert snapshot(loaded.state_dict()) == snapshot(model.state_dict())


def test_a_tensor_out_of_bounds_is_left_out(tmp_path):
    data = serialize({"a": torch.ones(77), "b": torch.ones(5)}, "legacy")
    damaged = data.replace(b"QK\0KM\x85", b"QK\1KM\x85")
    assert check_repair(tmp_path, damaged, {"a": torch.ones(77), "b": torch.ones(5)}) == {"b"}


def test_a_lost_bare_tensor_leaves_nothing(tmp_path):
    tensor = torch.randn(9)
    report, _ = repair(tmp_path, damage_in(tensor, tensor), status=2)
    assert "only value" in report["error"]["message"]


@pytest.mark.parametrize("kind", FORMATS)
def test_fill_from(tmp_path, kind):
    older = weights(2)
    (tmp_path / "older").write_bytes(serialize(older, kind))
    data = serialize(MODEL)
    cut = data[: extents(data, MODEL)[KEYS[5]][9]]
    report, loaded = repair(tmp_path, cut, "--fill-from", tmp_path / "older", status=0)
    assert paths(report["filled"]) == {(key,) for key in KEYS[5:]}
    assert list(loaded) == KEYS
    assert all(same(loaded[key], (MODEL if i < 5 else older)[key]) for i, key in enumerate(KEYS))
    result = run("sd-repair", tmp_path / "damaged.pt", "-nq", "--fill-from", tmp_path / "older")
    assert "mixes two checkpoints: 3 values from" in result.err


def test_fill_from_takes_only_what_fits_and_is_intact(tmp_path):
    older = weights(2)
    del older[KEYS[4]]
    older[KEYS[5]] = older[KEYS[5]].half()
    older = {f"module.{key}": tensor for key, tensor in older.items()}
    (tmp_path / "older").write_bytes(damage_in(older, older[f"module.{KEYS[6]}"]))
    data = serialize(MODEL)
    cut = data[: extents(data, MODEL)[KEYS[4]][9]]
    report, loaded = repair(tmp_path, cut, "--fill-from", tmp_path / "older", status=1)
    assert set(loaded) == without(4, 5, 6) and same(loaded[KEYS[7]], older[f"module.{KEYS[7]}"])
    for finding, word in zip(report["lost"], ("lacks", "shape or type", "too"), strict=True):
        assert word in finding["reason"]


def test_filled_weights_stay_tied(tmp_path):
    def tied(seed):
        tensor = weights(seed)[KEYS[0]]
        return {"embed": tensor, "head": tensor.t()}

    save(tied(2), tmp_path / "older")
    data = damage_in(tied(1), tied(1)["embed"])
    _, loaded = repair(tmp_path, data, "--fill-from", tmp_path / "older", status=0)
    assert snapshot(loaded) == snapshot(tied(2))


def test_select_writes_one_part(tmp_path):
    value = {"model": MODEL, "optimizer": {"exp_avg": torch.randn(99)}}
    data = damage_in(value, value["optimizer"]["exp_avg"])
    _, loaded = repair(tmp_path, data, "--select", "model", status=0)
    assert snapshot(loaded) == snapshot(MODEL)


def test_in_place_discards_nothing_unasked(tmp_path):
    path, data = tmp_path / "a.pt", serialize(MODEL)
    path.write_bytes(data[:-50])
    run("sd-repair", path, "-i")
    assert snapshot(load_trusted(path)) == snapshot(MODEL)
    assert "Nothing to change" in run("sd-repair", path, "-i").out
    path.write_bytes(damaged := damage_in(MODEL, MODEL[KEYS[1]]))
    assert "--force" in run("sd-repair", path, "-i", status=2).err
    assert KEYS[1] in run("sd-repair", path, "-n", status=1).out
    assert path.read_bytes() == damaged
    run("sd-repair", path, "-if", status=1)
    assert set(load_trusted(path)) == without(1)
    run("sd-verify", path)


@pytest.mark.parametrize("same_folder", [True, False])
def test_an_appended_save_is_not_discarded_unasked(tmp_path, same_folder):
    later = serialize(weights(2)) if same_folder else save({}, tmp_path / "b.pt").read_bytes()
    path = tmp_path / "a.pt"
    path.write_bytes(data := serialize(MODEL) + later)
    assert "--force" in run("sd-repair", path, "-i", status=2).err
    assert path.read_bytes() == data
    report, loaded = repair(tmp_path, data, status=1)
    assert snapshot(loaded) == snapshot(MODEL)
    assert "one save after another" in report["structure"][0]["reason"]


def test_a_cut_and_a_missing_shard(tmp_path):
    homes = {key: f"part{i // 3}.safetensors" for i, key in enumerate(KEYS)}
    for name in set(homes.values()):
        shard = {key: MODEL[key] for key in KEYS if homes[key] == name}
        safetensors.torch.save_file(shard, tmp_path / name)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    (tmp_path / "part0.safetensors").write_bytes((tmp_path / "part0.safetensors").read_bytes()[:-9])
    (tmp_path / "part2.safetensors").unlink()
    lost = {(KEYS[i],) for i in (2, 6, 7)}
    assert paths(run("sd-verify", index, "--json", status=1).json["damaged"]) == lost
    out = tmp_path / "out.pt"
    assert paths(run("sd-repair", index, "-o", out, "--json", status=1).json["lost"]) == lost
    assert {key for key, t in load_trusted(out).items() if same(t, MODEL[key])} == without(2, 6, 7)
    run("sd-repair", index, "-fo", out, "--fill-from", save(MODEL, tmp_path / "older.pt"))
    assert all(same(load_trusted(out)[key], MODEL[key]) for key in KEYS)


@pytest.mark.parametrize("harm", ["cut", "flip", "remove"])
def test_a_distributed_checkpoint(tmp_path, harm):
    folder = shutil.copytree(FIXTURES / "distributed/dcp_2ranks", tmp_path / "dcp")
    run("sd-repair", folder, "-o", tmp_path / "whole.pt")
    before = tensors_in(load_trusted(tmp_path / "whole.pt"))
    file = folder / "__0_0.distcp"
    data = file.read_bytes()
    file.unlink()
    if harm != "remove":
        file.write_bytes(
            data[:-900]
            if harm == "cut"
            else flipped(data, data.index(b"PK\7\10", data.index(b"/data/0")) - 1)
        )
    run("sd-verify", folder, status=1)
    report = run("sd-repair", folder, "-o", tmp_path / "out.pt", "--json", status=1).json
    after = tensors_in(load_trusted(tmp_path / "out.pt"))
    assert after and all(same(tensor, before[path]) for path, tensor in after.items())
    spelled = {tuple(map(str, path)): path for path in before}
    lost = {spelled.get(tuple(map(str, path))) for path in paths(report["lost"])} - {None}
    assert lost and lost == set(before) - set(after)


@pytest.fixture
def patched(tmp_path):
    """A file's bytes before and after an edit in place."""
    path = save({f"module.{key}": tensor for key, tensor in MODEL.items()}, tmp_path / "p.pt")
    before = path.read_bytes()
    run("sd-strip-prefix", path, "-i")
    after = path.read_bytes()
    assert after.startswith(before)
    return before, after


def test_an_edit_in_place_survives_damage(tmp_path, patched):
    before, after = patched
    report = verify(tmp_path, after, status=0)
    assert not report["remarks"] and report["torch_load"]["opens"]
    pickle = records(after)["data.pkl"][1]
    for cut in (-1, -98, -300, pickle.stop + 16):
        assert check_repair(tmp_path, after[:cut], MODEL, status=0) == set(KEYS)
    header, place = records(after)["data/2"]
    assert check_repair(tmp_path, flipped(after, place[0]), MODEL) == without(2)
    assert check_repair(tmp_path, overwritten(after, header, bytes(200)), MODEL) == without(2)
    dead = overwritten(after, records(before)["data.pkl"][1][50], b"dead bytes")
    assert check_repair(tmp_path, flipped(dead, header), MODEL, status=0) == set(KEYS)


def test_a_lost_edit_in_place_leaves_the_old_keys(tmp_path, patched):
    before, after = patched
    middle = records(after)["data.pkl"][1][100]
    for data in (after[:middle], flipped(after, middle)):
        report, loaded = repair(tmp_path, data, status=1)
        assert "edit in place" in report["lost"][0]["reason"]
        assert snapshot(loaded) == snapshot(torch.load(io.BytesIO(before)))


def test_an_interrupted_edit_in_place_is_the_old_file(tmp_path, patched):
    before, after = patched
    ending = overwritten(before[-98:], 64, struct.pack("<Q", len(after) - 98))
    for data in (before.ljust(len(after) - 98, b"\0") + ending, after[:-98] + ending):
        assert "interrupted" in verify(tmp_path, data, status=0)["remarks"][0]["reason"]
        _, loaded = repair(tmp_path, data, status=0)
        assert snapshot(loaded) == snapshot(torch.load(io.BytesIO(data)))

"""One wrong record, entry or trailing byte costs no more than itself, and is always told."""

import io
import json
import struct
import zipfile

import pytest
import safetensors.torch
import torch
from damage import (
    FORMATS,
    as_tensor,
    check_repair,
    extents,
    flipped,
    overwritten,
    records,
    repair,
    rezipped,
    serialize,
    verify,
    weights,
)
from support import FIXTURES, run

MODEL = weights(1, count=4, rows=6)
KEYS = list(MODEL)
SCRIPT = FIXTURES / "not_checkpoints/torchscript.pt"


def reasons(findings):
    return " ".join(finding["reason"] for finding in findings)


def test_every_record_of_torchscript_is_checked(tmp_path):
    data = SCRIPT.read_bytes()
    assert verify(tmp_path, data, status=0)["ok"]
    for name, (_, place) in records(data).items():
        assert not verify(tmp_path, flipped(data, place[len(place) // 2]), status=1)["ok"], name


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("name", ["version", ".format_version", "notes", "data/unused"])
def test_a_record_that_is_no_storage(tmp_path, method, name):
    data = rezipped(serialize(MODEL), method, **{"notes": "some", "data/unused": "more"})
    damaged = flipped(data, records(data)[name][1][0], 4)
    assert check_repair(tmp_path, damaged, MODEL, status=int("version" not in name)) == set(KEYS)
    assert not verify(tmp_path, damaged, status=1)["ok"]


def test_the_other_members_of_a_wrapping_zip_are_checked(tmp_path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as out:
        out.writestr("model.pt", serialize(MODEL))
        out.writestr("notes.txt", "trained on Tuesday")
    data = packed.getvalue()
    verify(tmp_path, data, status=0)
    report = verify(tmp_path, data.replace(b"Tuesday", b"Tuesdax"), status=1)
    assert "notes.txt" in reasons(report["damaged"])


@pytest.mark.parametrize("kind", ["zip", "rezipped", "no_crc", "legacy"])
@pytest.mark.parametrize("missing", [1, 9000])
def test_a_short_write_costs_its_tensor(tmp_path, kind, missing):
    value = {**MODEL, KEYS[1]: weights(2, rows=60)[KEYS[0]]}
    data = rezipped(serialize(value)) if kind == "rezipped" else serialize(value, kind)
    places = extents(data, value)
    end = places[KEYS[1]].stop - 100
    damaged = data[: end - missing] + data[end:]
    assert check_repair(tmp_path, damaged, value, status=1) == set(KEYS) - {KEYS[1]}
    # The legacy format's order varies, and a gap in its last storage is no different from a cut.
    if kind != "legacy":
        assert "short write" in reasons(verify(tmp_path, damaged)["damaged"])


def test_a_short_write_in_safetensors_keeps_no_shifted_numbers(tmp_path):
    data = serialize(MODEL, "safetensors")
    assert check_repair(tmp_path, data[:500] + data[601:], MODEL, status=1) == set()


@pytest.mark.parametrize("writer", [bytes, rezipped])
def test_an_embedded_checkpoint_is_never_taken_for_the_file(tmp_path, writer):
    """Its records have the names and the sizes of the file's own."""
    inner = serialize({key: weights(2, 1, 6)[KEYS[0]] + i for i, key in enumerate("abcd")})
    a, c, d = (MODEL[KEYS[0]] + i for i in range(3))
    value = {"a": a, "blob": as_tensor(inner), "c": c, "d": d}
    data = writer(serialize(value))
    places = extents(data, value)
    blob = places["blob"]
    for at in blob[100::1100]:
        assert check_repair(tmp_path, data[:at].ljust(len(data), b"\0"), value) == {"a"}
        assert check_repair(tmp_path, data[: blob.start + 9] + data[at:], value) == {"a", "c", "d"}
        start = places["a"].start - 70
        hole = overwritten(data, start, bytes(blob.start + 700 - start))
        assert not check_repair(tmp_path, hole[: at + 1000], value)
    hole = overwritten(data, 40, bytes(blob.start - 40))
    assert repair(tmp_path, hole[: blob.stop], status=2)[1] is None


@pytest.mark.parametrize("field", [0, 16, 20, 28, 42, 46, "whole"])
@pytest.mark.parametrize("name", [b"data.pkl", b"data/2"])
def test_a_wrong_directory_entry_loses_nothing(tmp_path, name, field):
    data = serialize(MODEL)
    entry = data.rindex(b"archive/" + name) - 46
    wrong = bytes(46) if field == "whole" else b"\x31\x41\x59\x26"
    damaged = overwritten(data, entry + (0 if field == "whole" else field), wrong)
    assert check_repair(tmp_path, damaged, MODEL) == set(KEYS)


def test_a_record_that_the_directory_lacks_is_found(tmp_path):
    packed = io.BytesIO(serialize(MODEL))
    with zipfile.ZipFile(packed, "a") as archive:
        archive.filelist.remove(archive.getinfo("archive/data/2"))
        archive.comment = b"without one"
    assert check_repair(tmp_path, packed.getvalue(), MODEL, status=0) == set(KEYS)


def test_a_rebuilt_zip_keeps_its_other_records_and_its_comment(tmp_path):
    packed = io.BytesIO(rezipped(serialize(MODEL), **{"notes": "some", "data/unused": "more"}))
    with zipfile.ZipFile(packed, "a") as archive:
        archive.comment = b"a comment"
    data = packed.getvalue()
    repair(tmp_path, overwritten(data, data.rindex(b"archive/notes") - 46, b"XX"), status=0)
    with zipfile.ZipFile(tmp_path / "out.pt") as out:
        kept = out.read("archive/notes"), out.read("archive/data/unused"), out.comment
    assert kept == (b"some", b"more", b"a comment")


def with_header(change):
    data = serialize(MODEL, "safetensors")
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    text = change(header) or json.dumps(header)
    return struct.pack("<Q", len(text)) + text.encode() + data[end:]


@pytest.mark.parametrize("key", [KEYS[1], KEYS[-1]])
@pytest.mark.parametrize(
    "wrong",
    [
        {"dtype": ""},
        {"dtype": None},
        {"shape": [7, 7]},
        {"shape": [-1]},
        {"data_offsets": [9, 3]},
        {"shape": [300], "data_offsets": [100, 1300]},
    ],
)
def test_a_wrong_safetensors_entry_costs_its_tensor(tmp_path, key, wrong):
    data = with_header(lambda header: header[key].update(wrong))
    assert check_repair(tmp_path, data, MODEL, status=1) == set(KEYS) - {key}


@pytest.mark.parametrize(
    ("change", "told", "lost"),
    [
        (lambda header: json.dumps(header).replace("[7, 50]", "[7; 50]"), KEYS[1], {KEYS[1]}),
        (lambda header: header.__delitem__(KEYS[1]), "1400 bytes", {KEYS[1]}),
        (lambda header: header.update(__metadata__={"step": 5}), "__metadata__", set()),
    ],
)
def test_other_faults_of_a_safetensors_header(tmp_path, change, told, lost):
    report, loaded = repair(tmp_path, with_header(change), status=1)
    assert told in reasons(report["lost"])
    assert set(loaded) == set(KEYS) - lost
    assert all(torch.equal(loaded[key], MODEL[key]) for key in loaded)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("rest", [b"\n", b"\0", b"<!-- served in 3 ms -->\n"])
def test_trailing_bytes_cost_no_tensor(tmp_path, kind, rest):
    assert check_repair(tmp_path, serialize(MODEL, kind) + rest, MODEL, status=0) == set(KEYS)


def test_nothing_lost_is_said_only_if_it_is_so(tmp_path):
    def says_so(data, *args, out="out.pt"):
        (tmp_path / "in").write_bytes(data)
        result = run("sd-repair", tmp_path / "in", "-fo", tmp_path / out, *args, status=None)
        assert result.status < 2, result
        return "nothing lost" in " ".join(result.out.split())

    data, training = serialize(MODEL), serialize({"model": MODEL, "epoch": 3})
    (tmp_path / "older").write_bytes(data)
    assert says_so(data[:-50])
    assert says_so(training)
    assert not says_so(training, "--select", "model")
    assert not says_so(training, out="out.safetensors")
    assert not says_so(
        flipped(data, extents(data, MODEL)[KEYS[0]][0]), "--fill-from", tmp_path / "older"
    )
    assert not says_so(data + bytes(range(200)))
    assert not says_so(rezipped(data, notes="some"), "--format", "legacy")
    assert not says_so(safetensors.torch.save(MODEL, {"author": "me"}))
    assert not says_so(SCRIPT.read_bytes())

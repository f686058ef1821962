"""Line ends that git or a text transfer converted are named, and mended where CRCs prove it."""

import json
import random
import re
import zipfile

import pytest
import torch
from damage import as_tensor, check_repair, records, repair, rezipped, serialize, verify, weights
from support import FIXTURES, run

CONVERSIONS = {
    "to LF": lambda data: data.replace(b"\r\n", b"\n"),
    "to CR LF": lambda data: data.replace(b"\n", b"\r\n"),
    "to CR LF unless it is": lambda data: re.sub(rb"\r?\n", b"\r\n", data),
}
to_lf = CONVERSIONS["to LF"]


def lines(bare, pairs):
    chance = random.Random(bare)
    ends = chance.sample([b"\n"] * bare + [b"\r\n"] * pairs, bare + pairs)
    return as_tensor(b"".join(chance.randbytes(4).hex().encode() + end for end in ends))


TEXTS = {"one": lines(300, 1), "none": lines(50, 0), "three": lines(99, 3), "all": lines(0, 70)}
LARGE = {"a": weights(3, 1, 8000)["layer0.weight"]}


def is_named(report):
    return "line ends were converted from" in json.dumps(report)


@pytest.mark.parametrize("conversion", CONVERSIONS)
@pytest.mark.parametrize("writer", [bytes, rezipped])
def test_a_zip_is_mended(tmp_path, conversion, writer):
    data = CONVERSIONS[conversion](writer(serialize(TEXTS)))
    assert check_repair(tmp_path, data, TEXTS, status=0) == set(TEXTS)
    reasons = " ".join(found["reason"] for found in verify(tmp_path, data, status=1)["damaged"])
    assert f"converted from {'CR LF to LF' if conversion == 'to LF' else 'LF to CR LF'}" in reasons
    if conversion != "to CR LF":
        assert re.findall(r"data/(\d)", reasons) == ["0", "2", "3"] and "74 CRs" in reasons
    error = run("sd-load", tmp_path / "checked.pt", "--json", status=2).json["error"]
    assert is_named(error) and "download" not in error["advice"]


def test_too_many_choices_prove_nothing(tmp_path):
    value = {"many": lines(300, 4), **TEXTS}
    assert check_repair(tmp_path, to_lf(serialize(value)), value, status=1) == set(TEXTS)


def test_other_damage_in_the_record_is_not_mended_away(tmp_path):
    data = bytearray(serialize(TEXTS))
    data[records(data)["data/2"][1][0]] ^= 1
    assert check_repair(tmp_path, to_lf(bytes(data)), TEXTS, status=1) == set(TEXTS) - {"three"}


def test_a_pair_in_the_directory_and_the_descriptor(tmp_path):
    value = {"sized": torch.full((0x0A0D,), 7, dtype=torch.uint8), "after": torch.ones(5)}
    assert check_repair(tmp_path, to_lf(serialize(value)), value, status=0) == set(value)


def test_compressed_records(tmp_path):
    script = (FIXTURES / "not_checkpoints/torchscript.pt").read_bytes()
    _, original = repair(tmp_path, script)
    assert check_repair(tmp_path, CONVERSIONS["to CR LF"](script), original) == set(original)
    noise = bytearray(random.Random(1).randbytes(3000))
    noise[1000:1002] = b"\r\n"
    value = {"noise": as_tensor(noise)}
    data = rezipped(serialize(value), zipfile.ZIP_DEFLATED)
    assert data.count(b"\r\n") == 1
    assert check_repair(tmp_path, to_lf(data), value, status=0) == {"noise"}


def test_a_pickle_beyond_mending_is_not_to_be_fetched_again(tmp_path):
    value = {"log": bytes(lines(300, 30).tolist()).decode(), **TEXTS}
    report, _ = repair(tmp_path, to_lf(serialize(value)), status=2)
    assert is_named(report) and "download" not in report["error"]["advice"]


@pytest.mark.parametrize("kind", ["no_crc", "legacy", "safetensors"])
@pytest.mark.parametrize("conversion", ["to LF", "to CR LF unless it is"])
def test_without_checksums_it_is_named_and_nothing_wrong_is_kept(tmp_path, kind, conversion):
    data = CONVERSIONS[conversion](serialize(LARGE, kind))
    assert not check_repair(tmp_path, data, LARGE)
    assert is_named(verify(tmp_path, data, status=1))
    assert is_named(run("sd-load", tmp_path / "checked.pt", "--json", status=2).json)


def test_a_safetensors_header_whose_length_holds_a_line_end(tmp_path):
    data = serialize({"k" * 2600: torch.ones(3)}, "safetensors")
    assert data[1:2] == b"\n"
    assert is_named(verify(tmp_path, CONVERSIONS["to CR LF"](data), status=1))


@pytest.mark.parametrize("kind", ["zip", "legacy", "safetensors"])
def test_other_missing_bytes_are_not_blamed_on_line_ends(tmp_path, kind):
    """bfloat16 has many LFs and no CR before any, as if it had been converted."""
    for value in (LARGE, {"a": LARGE["a"].bfloat16()}, {"a": lines(300, 0)}):
        data = serialize(value, kind)
        for damaged in (data[:-3], data[:2000] + data[2001:]):
            assert not is_named(verify(tmp_path, damaged, status=1))

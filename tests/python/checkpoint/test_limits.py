"""Past a limit comes a quick refusal; below, work stays in proportion. Each run is under a cap on
memory and CPU time, which work that grew with the square of these inputs would far exceed."""

import gzip
import resource
import struct
import zipfile

import hostile as h
import pytest
from support import SANITIZED, run

MEMORY = 2 << 30
SECONDS = 120 if SANITIZED else 20
STACK = 256 << 10
N = 30_000


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MEMORY, MEMORY))
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_STACK, (STACK, STACK))


def capped(*arguments, status):
    return run(*arguments, "-j2", status=status, preexec_fn=cap)


def every_use(path):
    out = ("-o", path.with_name("out.pt"), "-f")
    return [
        ("sd-load", path),
        ("sd-load", path, "--json", "--hash"),
        ("sd-load", path, "--map-location", "cpu", *out),
        ("sd-diff", path, path),
        ("sd-diff", path, path, path),
        ("sd-strip-prefix", path, "--all", *out),
        ("sd-add-prefix", path, "--again", *out),
        ("sd-rename", path, "--rule", "k", "q", *out),
        ("sd-load", path, "--into", path),
        ("sd-verify", path, "--finite"),
        ("sd-repair", path, *out),
        ("sd-convert", path, "--weights-only", "--dtype", "float16", *out),
    ]


def shared(value, use):
    return h.keep(1, value) + h.many(N, use)


def pair(value):
    return h.dict_of([("a", value), ("b", value)])


NUMBERS = h.list_of(b"K\1" * 10 * N)
LONG = "x" * (1 << 20)
GRAPHS = {
    "nested lists": lambda: b"]" * 10 * N + h.tensor() + b"a" * 10 * N,
    "nested tuples": lambda: b"N" + b"\x85" * 10 * N,
    "nested keys": lambda: b"}N" + b"\x85" * 10 * N + h.tensor() + b"s",
    "nested calls": lambda: b"cm\nf\n" + b")R" * 10 * N,
    "nested ids": lambda: (b"(" + h.text("module")) * N + b"cm\nC\n" + b"tQ" * N,
    "nested bytes": lambda: b"cbuiltins\nbytearray\n" * N + b"C\1x" + b"\x85R" * N,
    "doubled dicts": lambda: h.doubled(60, h.tensor(), pair),
    "doubled tuples": lambda: h.doubled(60, b"N", lambda below: h.tuple_of(below, below)),
    "doubled modules": lambda: h.doubled(
        60, h.module(h.many(1, h.tensor())), lambda below: h.module(children=pair(below))
    ),
    "deep and wide": lambda: (b"}" + h.text("k" * 200)) * 1900 + h.many(N, b"N") + b"s" * 1900,
    "a long key above many": lambda: h.dict_of([(LONG, shared(h.tensor(), h.get(1)))]),
    "a shared key": lambda: shared(h.text("module." + LONG), b"}" + h.get(1) + h.tensor() + b"s"),
    "a shared string": lambda: shared(h.text(LONG * 8), h.get(1)),
    "a shared list": lambda: shared(NUMBERS, h.get(1)),
    "a shared set": lambda: shared(NUMBERS, b"cbuiltins\nset\n" + h.get(1) + b"\x85R"),
    "shared pairs": lambda: shared(
        h.list_of(h.tuple_of(b"K\1", b"N") * N), h.ORDERED_DICT + h.get(1) + b"\x85R"
    ),
    "a shared state": lambda: shared(h.many(N, b"N"), b"cm\nC\nK\1\x85R" + h.get(1) + b"b"),
    "shared bytes": lambda: shared(
        h.text(LONG), b"c_codecs\nencode\n" + h.tuple_of(h.get(1), h.text("latin1")) + b"R"
    ),
    "a shared global": lambda: shared(h.text(LONG), h.get(1) + h.get(1) + b"\x93"),
    "shared arguments": lambda: shared(h.tuple_of(b"K\1" * 10 * N), b"cm\nf\n" + h.get(1) + b"R"),
    "one key repeated": lambda: h.dict_of([("module.w", b"N")] * 10 * N + [("w", h.tensor())]),
    "keys that look alike": lambda: b"}(" + b"cm\nC\n)RN" * N + b"u",
    "keys that collide when stripped": lambda: (
        h.keep(1, h.tensor())
        + h.dict_of((f"{wrapper}{n}", h.get(1)) for n in range(N) for wrapper in ("", "module."))
    ),
    "a key of wrappers": lambda: h.dict_of([("module._orig_mod." * 10 * N + "w", h.tensor())]),
    "a far memo slot": lambda: b"N" + h.put(2**32 - 1),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.exhaustive
def test_a_hostile_graph_is_served_or_refused(name, tmp_path):
    path = h.write(tmp_path / "in.pt", GRAPHS[name]())
    for arguments in every_use(path):
        result = capped(*arguments, "--max-paths", "100000", status=None)
        assert result.status in (0, 1, 2), arguments
        assert "out of memory" not in result.err and "too large" not in result.err, arguments


def refused(option, *arguments):
    assert f"--{option}" in capped(*arguments, status=2).err


@pytest.mark.parametrize("name", ["doubled dicts", "doubled modules", "a shared set"])
def test_the_default_on_paths_fits_the_cap(name, tmp_path):
    refused("max-paths", "sd-load", h.write(tmp_path / "in.pt", GRAPHS[name]()), "--json")


def test_depth(tmp_path):
    path = h.write(tmp_path / "in.pt", b"]" * 2001 + h.tensor() + b"a" * 2001)
    refused("max-depth", "sd-load", path)
    (tensor,) = capped("sd-load", path, "--json", "--max-depth", "2001", status=0).json["tensors"]
    assert tensor["path"] == [0] * 2001


def test_a_raised_depth_needs_no_stack(tmp_path):
    path = h.write(tmp_path / "in.pt", GRAPHS["nested tuples"]())
    out = tmp_path / "out.pt"
    capped("sd-strip-prefix", path, "-o", out, "--max-depth", "1000000", status=0)
    capped("sd-diff", path, out, "--max-depth", "1000000", status=0)


def test_paths(tmp_path):
    path = h.write(tmp_path / "in.pt", h.many(99, h.tensor()))
    refused("max-paths", "sd-load", path, "--max-paths", "99")
    capped("sd-load", path, "--max-paths", "100", status=0)


def test_rank(tmp_path):
    capped("sd-load", h.write(tmp_path / "in.pt", h.tensor([1] * 64, [1] * 64)), status=0)
    path = h.write(tmp_path / "in.pt", h.tensor([1] * 65, [1] * 65))
    assert "dimensions" in capped("sd-load", path, status=2).err


def test_pickle_size(tmp_path):
    path = h.write(tmp_path / "in.pt", h.text("x" * 2000))
    refused("max-pickle-size", "sd-load", path, "--max-pickle-size", "2KB")
    capped("sd-load", path, "--max-pickle-size", "2KiB", status=0)


@pytest.mark.parametrize("wrapping", ["zip", "gzip"])
def test_a_compressed_pickle_may_not_fill_memory(wrapping, tmp_path):
    method = zipfile.ZIP_DEFLATED if wrapping == "zip" else zipfile.ZIP_STORED
    path = h.write(tmp_path / "in.pt", b"N0" * (8 << 20) + b"N", compression=method)
    if wrapping == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    refused("max-pickle-size", "sd-load", path)
    capped("sd-load", path, "--max-pickle-size", "20MB", status=0)


@pytest.mark.parametrize("wrapping", ["records", "gzip", "gzip twice", "archive"])
def test_inflation(wrapping, tmp_path):
    stored = 4 << 20
    method = zipfile.ZIP_DEFLATED if wrapping == "records" else zipfile.ZIP_STORED
    path = h.write(tmp_path / "in.pt", h.tensor(stored=stored), stored, method)
    for _ in range({"gzip": 1, "gzip twice": 2}.get(wrapping, 0)):
        path.write_bytes(gzip.compress(path.read_bytes()))
    if wrapping == "archive":
        content = path.read_bytes()
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("model.pt", content)
    refused("max-inflation", "sd-load", path, "--max-inflation", "8MiB")
    capped("sd-load", path, "--hash", status=0)


def test_the_default_on_inflation(tmp_path):
    path = h.write(tmp_path / "in.pt", h.tensor(stored=1 << 29), compression=zipfile.ZIP_DEFLATED)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"a/data/0") - 22, 1 << 31)
    path.write_bytes(content)
    refused("max-inflation", "sd-load", path)


@pytest.mark.parametrize("strides", [(0, 0, 0, 0), (1, 1, 1, 1)])
def test_a_huge_view_can_be_edited_but_not_read(strides, tmp_path):
    view = h.tensor([1 << 14] * 4, strides, stored=1 << 16)
    path = h.write(tmp_path / "in.pt", h.dict_of([("module.w", view)]), 1 << 16)
    out = tmp_path / "out.pt"
    capped("sd-strip-prefix", path, "-o", out, status=0)
    assert capped("sd-load", out, "--json", status=0).json["tensors"][0]["shape"] == [1 << 14] * 4
    refused("max-expansion", "sd-load", path, "--hash")
    refused("max-expansion", "sd-diff", path, path)
    refused("max-expansion", "sd-diff", path, path, path)
    refused("max-expansion", "sd-verify", path, "--finite")
    refused("max-expansion", "sd-convert", path, "-o", tmp_path / "out.safetensors")


def test_expansion_is_summed(tmp_path):
    path = h.write(tmp_path / "in.pt", h.many(2, h.tensor((1004,), (0,))))
    refused("max-expansion", "sd-load", path, "--hash", "--max-expansion", "7999")
    capped("sd-load", path, "--hash", "--max-expansion", "8000", status=0)


def test_one_tensor_under_many_keys(tmp_path):
    stored = 1 << 20
    path = h.write(tmp_path / "in.pt", shared(h.tensor((stored,), stored=stored), h.get(1)), stored)
    refused("max-expansion", "sd-load", path, "--hash")
    refused("max-expansion", "sd-diff", path, path)

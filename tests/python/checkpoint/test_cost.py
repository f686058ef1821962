"""Memory and reads grow no faster than the job. The benchmark has the times."""

import codecs
import collections
import pickle
import subprocess
import zipfile

import numpy
import pytest
import torch
from support import (
    command,
    described,
    hashed,
    listing,
    load_trusted,
    peak_memory,
    run,
    save,
    save_legacy,
    snapshot,
    unsanitized,
)


@unsanitized
def test_a_plain_tensor_takes_little_memory(tmp_path):
    def peaks(count):
        weights = {f"layers.{i}.weight": torch.zeros(2, 2) for i in range(count)}
        target = save(weights, tmp_path / "target.pt")
        path = save({f"module.{key}": w for key, w in weights.items()}, tmp_path / "a.pt")
        strip = peak_memory("sd-strip-prefix", path, "-f", "-o", tmp_path / "b.pt")
        into = peak_memory("sd-load", path, "--into", target, status=1)
        return numpy.array([peak_memory("sd-load", path), strip, into])

    listed, stripped, fitted = (peaks(12_000) - peaks(1)) / 12_000
    assert listed < 600 and stripped < 700 and fitted < 1800


def count_calls(name, *args):
    strace = ["strace", "-f", "-E", "ASAN_OPTIONS=detect_leaks=0", "-c", "-e", f"trace={name}"]
    done = subprocess.run([*strace, *command(*args)], capture_output=True)
    return int(done.stderr.splitlines()[-1].split()[3])


def test_a_cast_opens_no_files_for_each_tensor(tmp_path):
    path = save({f"{i}.weight": torch.ones(2) for i in range(500)}, tmp_path / "a.pt")
    cast = ["sd-convert", path, "--dtype", "float16", "-o", tmp_path / "b.pt"]
    assert count_calls("openat", *cast) < 250


@pytest.mark.parametrize(
    "keys",
    [["0", "1", "2", "1"], ["1", "0", "1", "2"], ["0", "00", "1", "01"], ["0", "x", "1", "0"]],
)
def test_storages_go_by_their_keys_whether_or_not_those_count_up(keys, tmp_path):
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return value.reduced if isinstance(value, Id) else None

    class Id(Spelled):
        pass

    def tensor(key):
        storage = Id("storage", torch.ByteStorage, key, "cpu", 2)
        arguments = (storage, 0, (2,), (1,), False, collections.OrderedDict())
        return Spelled(torch._utils._rebuild_tensor_v2, arguments)

    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        with archive.open("a/data.pkl", "w") as record:
            Pickler(record, 2).dump({f"w{i}": tensor(key) for i, key in enumerate(keys)})
        for key in set(keys):
            archive.writestr(f"a/data/{key}", key.ljust(2))
        archive.writestr("a/version", "3\n")
    assert hashed(tmp_path / "a.pt") == described(torch.load(tmp_path / "a.pt"))


class Spelled:
    """Pickles as the call that it is given."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce_ex__(self, protocol):
        return self.reduced


def unusual_calls():
    tensor = torch.arange(6.0).reshape(2, 3)
    rebuild, args = tensor.__reduce_ex__(2)
    hooks = collections.OrderedDict()
    twice = Spelled(rebuild, (*args[:5], collections.OrderedDict()))
    return {
        "the shape is a value too": [Spelled(rebuild, args), args[2]],
        "the arguments are too": [Spelled(rebuild, args), Spelled(rebuild, args), args[1:4]],
        "shared hooks": [Spelled(rebuild, (*args[:5], hooks)), hooks],
        "one tensor twice": [twice, {"again": twice}],
        "views of one storage": [tensor, tensor.T, tensor[1], tensor.untyped_storage().nbytes()],
        "a gradient is wanted": [tensor.clone().requires_grad_(), torch.nn.Parameter(tensor)],
        "large numbers": [torch.zeros(70_000, 1)[300:], torch.zeros([1] * 12), torch.zeros(())],
    }


@pytest.mark.parametrize("write", [save, save_legacy])
@pytest.mark.parametrize("name", unusual_calls())
def test_a_rewrite_keeps_what_a_call_shares(name, write, tmp_path):
    path = write({"module.w": torch.ones(1), "x": unusual_calls()[name]}, tmp_path / "a.pt")
    run("sd-convert", path, "--format", "zip", "-o", tmp_path / "b.pt")
    assert snapshot(load_trusted(tmp_path / "b.pt")) == snapshot(load_trusted(path))


def test_a_tensor_that_the_pickle_changes_afterwards(tmp_path):
    rebuild, args = torch.zeros(3).__reduce_ex__(2)
    other = torch.arange(4.0)
    state = (other._typed_storage(), 1, (2,), (1,))
    path = save({"w": Spelled(rebuild, args, state)}, tmp_path / "a.pt")
    run("sd-convert", path, "-o", tmp_path / "b.pt")
    assert load_trusted(tmp_path / "b.pt")["w"].tolist() == [1.0, 2.0]


def array(size, seed=0):
    return numpy.random.default_rng(seed).integers(0, 256, size, dtype="u1")


@unsanitized
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("write", [save, save_legacy])
def test_a_large_array_is_not_loaded_by_opening(write, protocol, tmp_path):
    value = {"w": torch.ones(1), "a": array(12 << 20), "b": array(12 << 20).tobytes()}
    path = write(value, tmp_path / "a.pt", pickle_protocol=protocol)
    assert peak_memory("sd-load", path) < 12 << 20


@unsanitized
def test_the_search_for_nested_checkpoints_loads_no_large_array(tmp_path):
    path = save({"model": {"fc.weight": torch.ones(1)}, "a": array(12 << 20)}, tmp_path / "a.pt")
    assert peak_memory("sd-verify", path) < 20 << 20


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_large_bytes_are_whole_when_asked_for(protocol, tmp_path):
    # In protocol 2 alone, the second is spelled in over a MiB.
    data = array(3 << 19)
    value = {"module.w": torch.ones(1), "a": data, "b": data[:900_000].tobytes(), "again": data}
    value["c"] = bytearray(data)
    path = save(value, tmp_path / "a.pt", pickle_protocol=protocol)
    for format in "zip", "legacy":
        run("sd-convert", path, "--format", format, "-f", "-o", tmp_path / "b.pt")
        assert snapshot(load_trusted(tmp_path / "b.pt")) == snapshot(value)
    same = save(value, tmp_path / "same.pt", pickle_protocol=4)
    data[-1] ^= 1
    other = save(value, tmp_path / "other.pt", pickle_protocol=2)
    run("sd-diff", path, same)
    assert len(run("sd-diff", path, other, "--json", status=1).json["differences"]) == 2
    assert run("sd-diff", path, other, same, "--json", status=1).json["outliers"] == [1]
    run("sd-strip-prefix", path, "-i")
    data[-1] ^= 1
    assert load_trusted(path)["a"].tobytes() == data.tobytes()


def test_large_arrays_as_weights_and_as_text(tmp_path):
    weights = {"fc.weight": array(2 << 20).view("f4")}
    assert hashed(save(weights, tmp_path / "a.pt")) == described(
        {"fc.weight": torch.from_numpy(weights["fc.weight"])}
    )
    text = "\N{SNOWMAN}" * (1 << 19)
    value = {"w": torch.ones(1), "x": Spelled(codecs.encode, (text, "utf-8"))}
    run("sd-convert", save(value, tmp_path / "a.pt"), "-o", tmp_path / "b.pt")
    assert load_trusted(tmp_path / "b.pt")["x"] == text.encode()
    value["x"] = Spelled(codecs.encode, (text, "latin1"))
    path = save(value, tmp_path / "a.pt")
    assert "not Latin-1" in run("sd-diff", path, path, status=2).err


def test_a_tensor_whose_large_array_cannot_be_read_fails_the_open(tmp_path):
    make, arguments, state = numpy.zeros(1 << 19, "u1").__reduce__()
    text = Spelled(codecs.encode, ("\N{SNOWMAN}" * (1 << 19), "latin1"))
    moved = (Spelled(make, arguments, (*state[:4], text)), torch.uint8, "xla:0", False)
    value = {"w": Spelled(torch._utils._rebuild_device_tensor_from_numpy, moved)}
    assert "cannot be read" in run("sd-load", save(value, tmp_path / "a.pt"), status=2).err


@pytest.mark.parametrize("before", [1 << 10, 5 << 18])
def test_a_checkpoint_nested_anywhere_in_a_large_pickle_is_found(before, tmp_path):
    inner = save({"w": torch.ones(1)}, tmp_path / "inner.pt").read_bytes()
    value = {"w": torch.ones(1), "a": "x" * before, "inner": inner, "b": "y" * (1 << 20)}
    path = save(value, tmp_path / "a.pt")
    assert listing(path, "--member", "2") == listing(tmp_path / "inner.pt")


def test_damage_in_a_large_array_is_found_on_opening(tmp_path):
    path = save({"w": torch.ones(1), "a": numpy.zeros(2 << 20, "u1")}, tmp_path / "a.pt")
    damaged = bytearray(path.read_bytes())
    damaged[1 << 20] ^= 1
    path.write_bytes(damaged)
    assert "data.pkl does not match its checksum" in run("sd-load", path, status=2).err


@pytest.mark.parametrize("rows, columns, width", [(1500, 1100, 1), (3000, 250, 1), (900, 999, 7)])
def test_the_columns_of_a_matrix_share_their_reads(rows, columns, width, tmp_path):
    matrices = torch.randn(2, rows, columns)
    views = {
        f"{m}.{c}": matrices[m, 3:, c : c + width] for m in (0, 1) for c in range(0, columns, width)
    }
    path = save(views, tmp_path / "a.pt")
    assert hashed(path) == described(views)
    backwards = save(dict(reversed(views.items())), tmp_path / "b.pt")
    run("sd-diff", path, backwards)
    assert count_calls("pread64", "sd-load", path, "--hash", "-j1") < 2 * rows * 8


def with_values(path, **values):
    """Quicker than torch.save, whose pickler asks about each value in Python."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(values, 2))
        archive.writestr("a/version", "3\n")
    return path


def test_three_inputs_with_many_values(tmp_path):
    vocabulary = {f"token{i}": i for i in range(70_000)}
    first = with_values(tmp_path / "a.pt", vocabulary=vocabulary, step=1)
    shuffled = with_values(tmp_path / "b.pt", step=1, vocabulary=dict(reversed(vocabulary.items())))
    other = with_values(tmp_path / "c.pt", vocabulary=vocabulary | {"token7": 7.0}, step=1)
    run("sd-diff", first, shuffled, first)
    report = run("sd-diff", first, other, shuffled, "--json", status=1).json
    assert report["outliers"] == [1]
    assert [dispute["path"] for dispute in report["differences"]] == [["vocabulary"]]
    run("sd-diff", first, other, shuffled, "--ignore", "vocabulary/token7")


@pytest.mark.parametrize("index", [0, 4094, 4095, 4096, 9999])
def test_three_inputs_with_a_long_list(index, tmp_path):
    losses = [i / 2 for i in range(10_000)]
    first = with_values(tmp_path / "a.pt", losses=losses)
    losses[index] = -1.0
    other = with_values(tmp_path / "b.pt", losses=losses)
    assert run("sd-diff", first, first, other, "--json", status=1).json["outliers"] == [2]


@unsanitized
def test_a_long_log_reaches_no_default_limit(tmp_path):
    path = with_values(tmp_path / "a.pt", log=[dict.fromkeys(range(99), 0) for _ in range(51_000)])
    run("sd-diff", path, path)
    assert "--max-paths" in run("sd-diff", path, path, "--max-paths", "5000001", status=2).err

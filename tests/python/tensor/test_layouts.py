"""Sparse, nested and xla tensors."""

import numpy
import pytest
import torch
from support import FIXTURES, described, hashed, listing, load_trusted, run, save, snapshot

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COMPRESSED = [
    (torch.sparse_csr, None),
    (torch.sparse_csc, None),
    (torch.sparse_bsr, (2, 3)),
    (torch.sparse_bsc, (2, 3)),
]


class Call:
    """Pickles as a call of function(*args)."""

    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def assert_lists_densely(state, tmp_path):
    dense = {key: tensor.to_dense() for key, tensor in state.items()}
    path = save(state, tmp_path / "sparse.pt")
    assert hashed(path) == described(dense)
    run("sd-diff", path, save(dense, tmp_path / "dense.pt"))


def test_repeated_coordinates_add_up_in_every_dtype(tmp_path):
    torch.manual_seed(0)
    indices = torch.randint(0, 9, (2, 200))
    values = torch.randn(200) * 10.0 ** torch.randint(-7, 5, (200,))
    values[:3] = torch.tensor([-0.0, 65000.0, 70000.0])
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
    parts = [values.to(dtype) for dtype in floats]
    parts += [torch.randint(0, 200, (200,)).to(d) for d in (torch.int8, torch.int64, torch.bool)]
    state = {str(part.dtype): torch.sparse_coo_tensor(indices, part, (9, 9)) for part in parts}
    assert_lists_densely(state, tmp_path)


def test_every_shape_of_sparse_tensor(tmp_path):
    torch.manual_seed(0)
    mask = torch.rand(6, 12) < 0.2
    state = {
        "scalar": torch.tensor(3.0).to_sparse(),
        "empty": torch.zeros(0, 3).to_sparse(),
        "zeros": torch.zeros(4, 3).to_sparse(),
        "hybrid": (torch.rand(6, 12, 5) * mask[..., None]).to_sparse(2),
        "parameter": torch.nn.Parameter((torch.rand(6, 12) * mask).to_sparse()),
        "int32": torch.sparse_csr_tensor(
            torch.tensor([0, 0, 2]).int(), torch.tensor([0, 2]).int(), torch.rand(4)[::2], (2, 3)
        ),
    }
    for layout, block in COMPRESSED:
        how = {"layout": layout, "blocksize": block}
        state[f"{layout} zeros"] = torch.zeros(6, 12).to_sparse(**how)
        state[f"{layout} batch"] = (torch.rand(2, 3, 6, 12) * mask).to_sparse(**how)
        state[f"{layout} hybrid"] = (torch.rand(6, 12, 4) * mask[..., None]).to_sparse(
            **how, dense_dim=1
        )
    assert_lists_densely(state, tmp_path)


def test_sparse_tensor_larger_than_any_buffer(tmp_path):
    torch.manual_seed(0)
    dense = torch.rand(1202, 1503) * (torch.rand(1202, 1503) < 0.02)
    state = {str(layout): dense.to_sparse(layout=layout, blocksize=b) for layout, b in COMPRESSED}
    state["coo"] = dense.to_sparse()
    state["long rows"] = torch.sparse_coo_tensor([[2, 0, 2]], torch.rand(3, 400_001))
    assert_lists_densely(state, tmp_path)


def test_diff_measures_sparse_tensors_densely(tmp_path):
    a, b = torch.eye(3), torch.eye(3)
    b[2, 0] = 0.5
    paths = (
        save({"w": a.to_sparse()}, tmp_path / "a"),
        save({"w": b.to_sparse_csr()}, tmp_path / "b"),
    )
    [difference] = run("sd-diff", *paths, "--json", status=1).json["differences"]
    assert (difference["count"], difference["max_abs"]) == (1, 0.5)


def test_terabytes_of_zeros_are_not_read(tmp_path):
    def graph(weight):
        return {"w": torch.sparse_coo_tensor([[5], [7]], [weight], (10**7, 10**7))}

    a, b = save(graph(1.0), tmp_path / "a.pt"), save(graph(2.0), tmp_path / "b.pt")
    assert "all checksums match" in run("sd-load", a, "--map-location", "cpu").out
    run("sd-add-prefix", a, "-o", tmp_path / "out.pt")
    run("sd-diff", a, tmp_path / "out.pt", "--ignore-prefix")
    assert "too large to compare densely" in run("sd-diff", a, b, status=1).out


@pytest.mark.parametrize(
    ("layout", "parts", "words"),
    [
        (torch.sparse_coo, ([[0], [2]], [1.0]), "index outside its shape"),
        (torch.sparse_coo, ([[-1], [0]], [1.0]), "index outside its shape"),
        (torch.sparse_coo, ([[0], [1]], [1.0, 2.0]), "parts do not fit"),
        (torch.sparse_csr, ([0, 0, 0], [1], [1.0]), "index outside its shape"),
        (torch.sparse_csr, ([0, 1], [1], [1.0]), "parts do not fit"),
    ],
)
def test_sparse_tensor_that_contradicts_itself(layout, parts, words, tmp_path):
    data = (*map(torch.tensor, parts), torch.Size([2, 2]))
    path = save({"w": Call(torch._utils._rebuild_sparse_tensor, layout, data)}, tmp_path / "a.pt")
    assert words in run("sd-load", path, "--hash", status=2).err


def nested(*sizes, layout=torch.strided):
    parts = torch.arange(12.0).reshape(6, 2).split(sizes)
    return {"n": torch.nested.nested_tensor(list(parts), layout=layout)}


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors_differ_by_their_borders(layout, tmp_path):
    path = save(nested(2, 4, layout=layout), tmp_path / "a.pt")
    values = torch.arange(12.0).reshape((6, 2) if layout == torch.jagged else -1)
    assert hashed(path) == [("n", None, described({"n": values})[0][2])]
    run("sd-diff", path, save(nested(2, 4, layout=layout), tmp_path / "same.pt"))
    for other in nested(3, 3, layout=layout), {"n": values}:
        result = run("sd-diff", path, save(other, tmp_path / "b.pt"), "--json", status=1)
        assert [difference["kind"] for difference in result.json["differences"]] == ["shape"]
    run("sd-diff", path, "-", input=run("sd-load", path, "--json", "--hash").out.encode())


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_hashes_tell_the_borders_of_nested_tensors(layout, tmp_path):
    def with_listing(state, name):
        path = save(state, tmp_path / f"{name}.pt")
        path.with_suffix(".json").write_text(run("sd-load", path, "--json", "--hash").out)
        return path, path.with_suffix(".json")

    path, listed = with_listing(nested(2, 4, layout=layout), "a")
    values = torch.arange(12.0).reshape((6, 2) if layout == torch.jagged else -1)
    run("sd-diff", path, "-", input=run("sd-load", listed, "--json", "--hash").out.encode())
    for state in nested(3, 3, layout=layout), {"n": values}:
        for other in with_listing(state, "b"):
            result = run("sd-diff", listed, other, "--json", status=1)
            assert [difference["kind"] for difference in result.json["differences"]] == ["shape"]
            assert run("sd-diff", path, other, listed, "--json", status=1).json["outliers"] == [1]


def test_a_listing_may_give_only_the_shapes_of_a_nested_tensor():
    path = FIXTURES / "tensors/nested.pt"
    text = path.with_name("nested.pt.expected.json").read_bytes()
    run("sd-diff", path, "-", input=text)
    run("sd-diff", path, "-", input=text.replace(b"[[2,3],[1,3]]", b"[[1,3],[2,3]]"), status=1)


def xla(tensor, from_numpy):
    if not from_numpy:
        rebuild, data = torch._utils._rebuild_device_tensor_from_cpu_tensor, tensor
    else:
        rebuild = torch._utils._rebuild_device_tensor_from_numpy
        data = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return Call(rebuild, data, tensor.dtype, "xla:1", False)


@pytest.mark.parametrize("from_numpy", [False, True])
def test_xla_is_a_device_like_any_other(from_numpy, tmp_path):
    state = {
        "w": torch.rand(3, 4),
        "half": torch.rand(5).bfloat16(),
        "fortran": torch.from_numpy(numpy.asfortranarray(numpy.arange(24).reshape(2, 3, 4))),
        "scalar": torch.tensor(True),
    }
    path = save({key: xla(value, from_numpy) for key, value in state.items()}, tmp_path / "a.pt")
    assert hashed(path) == described(state)
    run("sd-diff", path, save(state, tmp_path / "cpu.pt"))
    moved = listing(path, "--map-location", "xla:1=cpu")
    assert {(tensor["saved_device"], tensor["device"]) for tensor in moved} == {("xla:1", "cpu")}
    run("sd-load", path, "--map-location", "xla:1=cpu", "-i")
    assert described(load_trusted(path, map_location=None)) == described(state)


def test_rewrites_keep_layouts_and_move_devices(tmp_path):
    state = {"module.s": torch.eye(3).to_sparse_csc(), "module.n": nested(2, 4)["n"]}
    path = save(state, tmp_path / "a.pt", "cuda:1")
    assert [tensor["device"] for tensor in listing(path)] == ["cuda:1"] * 2
    assert [tensor["device"] for tensor in listing(path, "--map-location", "cpu")] == ["cpu"] * 2
    run("sd-strip-prefix", path, "--map-location", "cpu", "-i")
    stripped = {key.removeprefix("module."): value for key, value in state.items()}
    assert snapshot(load_trusted(path, map_location=None), layout=False) == snapshot(
        stripped, layout=False
    )


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_conversion_never_flattens_a_nested_tensor(layout, tmp_path):
    path = save({"w.weight": torch.ones(2), **nested(2, 4, layout=layout)}, tmp_path / "a.pt")
    assert "'n'" in run("sd-convert", path, "-o", tmp_path / "b.safetensors", status=2).err
    for option in ["--weights-only"], ["--dtype", "float16"]:
        refused = layout == torch.jagged and option == ["--weights-only"]
        run("sd-convert", path, *option, "-f", "-o", tmp_path / "b.pt", status=2 * refused)
        assert refused or load_trusted(tmp_path / "b.pt")["n"].is_nested


def test_xla_weights_convert_to_files_that_load_by_default(tmp_path):
    state = {"a.weight": torch.rand(3, 4), "a.bias": torch.rand(4).bfloat16()}
    calls = {key: xla(value, key == "a.bias") for key, value in state.items()}
    path = save(calls, tmp_path / "a.pt")
    for output in tmp_path / "b.pt", tmp_path / "b.safetensors":
        run("sd-convert", path, "--weights-only", "-o", output)
        assert sorted(described(torch.load(output))) == sorted(described(state))

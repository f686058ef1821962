"""What the tests of sd-verify and sd-repair share: saves, ways to damage them, and the judge."""

import io
import struct
import zipfile
from collections import OrderedDict

import safetensors.torch
import torch
from support import bits, load_trusted, run

FORMATS = ["zip", "no_crc", "legacy", "safetensors"]


def weights(seed, count=8, rows=40):
    generator = torch.Generator().manual_seed(seed)
    return OrderedDict(
        (f"layer{i}.weight", torch.randn(rows + i, 50, generator=generator)) for i in range(count)
    )


def serialize(value, kind="zip"):
    if kind == "safetensors":
        return safetensors.torch.save(value)
    buffer = io.BytesIO()
    torch.serialization.set_crc32_options(kind != "no_crc")
    try:
        torch.save(value, buffer, _use_new_zipfile_serialization=kind != "legacy")
    finally:
        torch.serialization.set_crc32_options(True)
    return buffer.getvalue()


def extents(data, tensors):
    """Where each tensor's bytes lie in a save."""
    starts = {key: data.index(bits(tensor)) for key, tensor in tensors.items()}
    return {key: range(start, start + tensors[key].nbytes) for key, start in starts.items()}


def records(data):
    """The header's offset and the range of the data, by each record's name within its folder."""
    found = {}
    for info in zipfile.ZipFile(io.BytesIO(data)).infolist():
        lengths = struct.unpack_from("<HH", data, info.header_offset + 26)
        start = info.header_offset + 30 + sum(lengths)
        found[info.filename.split("/", 1)[1]] = (
            info.header_offset,
            range(start, start + info.compress_size),
        )
    return found


def overwritten(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


def flipped(data, offset, bit=0):
    return overwritten(data, offset, bytes([data[offset] ^ 1 << bit]))


def tensors_in(value, path=()):
    if isinstance(value, torch.Tensor):
        return {path: value.to_dense()}
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    if isinstance(value, (list, tuple)):
        value = dict(enumerate(value))
    found = {}
    for key, member in value.items() if isinstance(value, dict) else ():
        found.update(tensors_in(member, (*path, key)))
    return found


def same(a, b):
    return (a.dtype, a.shape, bits(a)) == (b.dtype, b.shape, bits(b))


def paths(findings):
    return {tuple(finding["path"]) for finding in findings} - {()}


def repair(folder, data, *args, status=None):
    """Returns the report, and what PyTorch loads from the result; None if there is no result."""
    damaged, out = folder / "damaged.pt", folder / "out.pt"
    damaged.write_bytes(data)
    out.unlink(missing_ok=True)
    result = run("sd-repair", damaged, "-o", out, "--json", *args, status=status)
    assert damaged.read_bytes() == data
    if result.status == 2:
        assert not out.exists()
        return result.json, None
    assert result.status == bool(result.json["lost"] or result.json["doubtful"]), result
    assert zipfile.ZipFile(out).testzip() is None
    return result.json, load_trusted(out)


def check_repair(folder, data, original, status=None):
    """Each tensor must be kept bit for bit or listed as lost. Returns the kept ones' last keys."""
    report, loaded = repair(folder, data, status=status)
    if loaded is None:
        return None
    before, after = tensors_in(original), tensors_in(loaded)
    assert all(same(tensor, before[path]) for path, tensor in after.items())
    lost = paths(report["lost"])
    if isinstance(original, torch.nn.Module):  # it may also lose tensors outside its state dict
        lost &= set(before)
    assert lost == set(before) - set(after)
    return {path[-1] for path in after}


def verify(folder, data, *args, status=None, name="checked.pt"):
    (folder / name).write_bytes(data)
    return run("sd-verify", folder / name, "--json", *args, status=status).json


def rezipped(data, method=zipfile.ZIP_STORED, **more):
    """As Python's zipfile writes it: with sizes in the headers, and any further records."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as plain, zipfile.ZipFile(packed, "w", method) as out:
        for name in plain.namelist():
            out.writestr(name, plain.read(name))
        for name, content in more.items():
            out.writestr(f"archive/{name}", content)
    return packed.getvalue()


def as_tensor(data):
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)

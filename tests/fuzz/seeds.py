"""Makes each fuzz target's first inputs from the fixtures: seeds.py BUILD_DIR OUT_DIR."""

import gzip
import io
import pickle
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
LARGEST = 16 << 10
TEXTS = [
    b"cuda:1=cuda:0,cpu=mps\nmodule",
    b"^(?P<n>\\d+)\\.(w)\nlayers.\\g<n>.\\2",
    b"\\.\n_",
    b"*.[bw]*\na/b/-",
    b"\x40\0\1",
]

LAYERS = b"".join(
    b"h.%d.qkv.weight 93\nh.%d.qkv.bias 9\nh.%d.ln1.weight 3\nh.%d.ln2.weight 3\n" % (4 * (n,))
    + b"h.%d.fc.weight 36\nh.%d.fc.bias 6\n=l.%d.up.weight 63\n=l.%d.up.bias 6\n" % (4 * (n,))
    + b"".join(b"=l.%d.%c.weight 33\n=l.%d.%c.bias 3\n" % (n, c, n, c) for c in b"qkv")
    + b"=l.%d.a.weight 3\n=l.%d.b.weight 3\n" % (n, n)
    for n in range(2)
)
CONVERSIONS = [
    LAYERS,
    b"a.weight 32\na.bias 3\n=a.weight 32\n=a.bias 3\n{}",
    b"m.fc.weight 32\nm.fc.bias 3\nm.wte.weight 42\nhead.weight 22\nm.c.weight 223\n"
    + b"".join(
        b"=base_model.model.%s\n" % line
        for line in b"m.fc.lora_A.weight 12,m.fc.lora_B.weight 31,head.weight 22,"
        b"m.wte.lora_embedding_A 14,m.wte.lora_embedding_B 21,"
        b"m.c.lora_A.weight 123,m.c.lora_B.weight 211".split(b",")
    )
    + b'{"peft_type": "LORA", "r": 1, "lora_alpha": 2, "use_rslora": false, "use_dora": false,'
    b'"fan_in_fan_out": false, "alpha_pattern": {"f[c]": 3}, "rank_pattern": {"^m.c": 1},'
    b'"modules_to_save": ["head"], "bias": "none"}',
    b"s.a.weight 2\ns.b.gamma 3\ns.b.beta 3\n"
    b"t.a.weight 2\nt.b.weight 3\n=a.weight 2\n=b.weight 3\n",
    b"a.weight_g 31\na.weight_v 32\nb.weight_orig 22\nb.weight_u 2\nb.weight_v 2\n"
    b"c.base_layer.weight 23\nc.lora_A.x.weight 13\nc.lora_B.x.weight 21\n"
    b'd.weight_orig 2\nd.weight_mask 2\n=a.weight 32\n{"steps": []}',
    b'e.0 42\ne.1 42\n{"steps": [{"op": "rope", "from": "e.{n}", "head_size": 4},'
    b'{"op": "stack", "from": "e.{n}", "to": "s", "dim": 1},'
    b'{"op": "transpose", "from": "{all*}", "dims": [0, 2]},'
    b'{"op": "split", "from": "s", "to": ["a", "b"], "parts": [1, 1], "groups": 2, "dim": -1},'
    b'{"op": "join", "from": ["b", "a"], "to": "j"},'
    b'{"op": "resize", "from": "j", "size": "2 * 3"},'
    b'{"op": "unstack", "from": "j", "to": "u.{n}"}, {"op": "drop", "from": "u.0"}]}',
]


def files(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(FIXTURES.glob(pattern))]


def records(archive: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        for info in source.infolist():
            del info.CRC  # one fixture has none
        return {info.filename: source.read(info) for info in source.infolist()}


def zipped(members: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


def tarred(name: str, data: bytes, style: int) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=style) as archive:
        info = tarfile.TarInfo(name)
        info.size = len(data)
        archive.addfile(info, io.BytesIO(data))
    return out.getvalue().rstrip(b"\0") + bytes(1536)


def python_pickles() -> Iterator[bytes]:
    """Every protocol, with sharing and cycles."""
    cycle: list[object] = []
    cycle.append((cycle, {"self": cycle}))
    values = [cycle, 2**70, -1.5, "é\n", b"\xff", bytearray(2), {1}, frozenset("a"), 1j, range(3)]
    return (pickle.dumps(values, protocol) for protocol in range(6))


def plain_pickle(legacy: bytes) -> bytes:
    """A storage as pickle.dump spells it: a call with a whole legacy file as its argument."""
    size = len(legacy).to_bytes(4, "little")
    return b"\x80\x03ctorch.storage\n_load_from_bytes\nB" + size + legacy + b"\x85R."


def lone_storage() -> bytes:
    header = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    storage = b"\x80\x02(U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x02NtQ."
    data = pickle.dumps(["0"], 2) + (2).to_bytes(8, "little") + b"ab"
    return b"".join(pickle.dumps(part, 2) for part in header) + storage + data


def listings(build: Path) -> Iterator[bytes]:
    for path in sorted(FIXTURES.glob("[rt]*/*.pt")):
        command = [str(build / "bin/sd-load"), "--json", "--hash", str(path)]
        yield subprocess.run(command, capture_output=True, check=False).stdout


def seeds(build: Path) -> dict[str, list[bytes]]:
    everything = files("*/*.pt", "*/*.pth", "*/*.pth.tar", "*/*.ckpt", "*/*.pt2")
    zips = [data for data in everything if data.startswith(b"PK")]
    streams = [data for data in everything if not data.startswith(b"PK")]
    members = [records(data) for data in zips]
    pickles = [data for each in members for name, data in each.items() if name.endswith("data.pkl")]
    small, *_ = files("constructed/python2_legacy.pth")
    script, *_ = files("not_checkpoints/torchscript.pt")
    safetensors = files("safetensors/*.safetensors")
    streams += [*python_pickles(), plain_pickle(lone_storage())]
    wrapped = [gzip.compress(small), gzip.compress(small[:99]) + gzip.compress(small[99:])]
    wrapped += [tarred("n" * 120, small, s) for s in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    zips += [zipped(records(script)), zipped({"a.pth": small}, zipfile.ZIP_DEFLATED)]
    return {
        "pickle": [*pickles, *python_pickles()],
        "zip": zips,
        "streams": streams + wrapped,
        "json": [*safetensors, *listings(build)],
        "folders": files("sharded/*/*.index.json", "distributed/*/.metadata"),
        "ranks": files("ranks/*/*/*_rank_[01].pt", "ranks/*/*/shard-*", "ranks/*/*/*/*.pt"),
        "texts": TEXTS,
        "conversions": CONVERSIONS,
        "rewrite": zips + streams + safetensors,
        "salvage": zips + streams + safetensors + [data[: len(data) * 2 // 3] for data in zips],
    }


def main() -> None:
    build, out = map(Path, sys.argv[1:])
    for target, inputs in seeds(build).items():
        (out / target).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            if len(data) <= LARGEST:
                (out / target / f"seed-{number}").write_bytes(data)


if __name__ == "__main__":
    main()

"""What is measured, against which peers, and the goals. To add a row, add it to its kind."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from inputs import FILES


@dataclass(frozen=True)
class Command:
    """In line, {out} is an empty folder and the other placeholders are those of inputs.FILES.

    Its first word is one of our programs, a program on the PATH, or "peer" for peers.py.
    """

    label: str
    line: str
    status: int = 0

    @property
    def words(self) -> list[str]:
        return shlex.split(self.line)

    @property
    def files(self) -> frozenset[str]:
        return frozenset(role for role in FILES if f"{{{role}}}" in self.words)

    @property
    def is_python(self) -> bool:
        return self.words[0] == "peer"

    @property
    def writes(self) -> bool:
        return "{out}" in self.line


@dataclass(frozen=True)
class Peer:
    command: Command
    goal: float | None = None  # the most that our time may be, as a multiple of this peer's
    without_import: bool = False  # whether the goal is set against its time without imports
    by_cpu: bool = False  # whether it is set against CPU time, on both sides


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    inputs: tuple[str, ...]
    ours: Command
    peers: tuple[Peer, ...]
    file_system: str | None = None  # one that shares blocks, to mount for this row
    most_seconds: float | None = None
    most_memory: float | None = None  # bytes; the large inputs have MEMORY_GOAL


def ours(line: str, status: int = 0) -> Command:
    return Command("libstatedict", line, status)


LARGE = ("2gb", "20gb")
RECIPES = shlex.quote(str(Path(__file__).with_name("recipes")))
CP_FOLDER = Command("cp", "cp -r {base} {out}/a")
MEMORY_GOAL = 64e6  # bytes, on the large inputs
CLONE_SPACE_GOAL = 0.01  # of the input's size

STRIP = ours("sd-strip-prefix {model} -o {out}/a.pt")
CP = Command("cp", "cp {model} {out}/a.pt")
TORCH_STRIP = Command("PyTorch", "peer strip {model} {out}/a.pt")

EDITING = [
    Row("strip", "Strip to a new file", LARGE, STRIP, (Peer(CP, 1.2), Peer(TORCH_STRIP))),
    Row(
        "in-place",
        "Strip in place",
        LARGE,
        ours("sd-strip-prefix {model} -i"),
        (Peer(TORCH_STRIP, 1 / 100),),
    ),
    *(
        Row(
            row,
            f"Strip to a new file on {name}",
            ("2gb",),
            STRIP,
            (Peer(TORCH_STRIP, 1 / 20),),
            file_system=name.lower(),
        )
        for row, name in [("clone", "XFS"), ("clone-btrfs", "Btrfs")]
    ),
    Row(
        "safetensors",
        "To safetensors",
        LARGE,
        ours("sd-convert {model} -o {out}/a.safetensors"),
        (
            Peer(CP, 1.2),
            Peer(Command("PyTorch", "peer to-safetensors {model} {out}/a.safetensors")),
        ),
    ),
    Row(
        "cast",
        "Cast to bfloat16",
        LARGE,
        ours("sd-convert {model} --dtype bfloat16 -o {out}/a.pt"),
        (Peer(CP, 1), Peer(Command("PyTorch", "peer cast {model} {out}/a.pt"))),
    ),
]

CHECKING = [
    Row(
        "diff",
        "Diff",
        LARGE,
        ours("sd-diff {model} {copy}"),
        (
            Peer(Command("cat", "cat {model} {copy}"), 1),
            Peer(Command("torch.equal", "peer equal {model} {copy}")),
        ),
    ),
    Row(
        "tolerance",
        "Diff with tolerances, all values differ",
        LARGE,
        ours("sd-diff {model} {drifted} --rtol 1e-5 --atol 1e-8", status=1),
        (
            Peer(Command("cat", "cat {model} {drifted}"), 2),
            Peer(Command("torch.allclose", "peer allclose {model} {drifted}")),
        ),
    ),
    Row(
        "distance",
        "Diff with distances, all values differ",
        LARGE,
        ours("sd-diff {model} {drifted}", status=1),
        (Peer(Command("cat", "cat {model} {drifted}"), 2),),
    ),
    Row(
        "stats",
        "Statistics",
        LARGE,
        ours("sd-load {model} --stats"),
        (Peer(Command("cat", "cat {model}"), 2),),
    ),
    Row(
        "verify",
        "Verify",
        LARGE,
        ours("sd-verify {model}"),
        (Peer(Command("cat", "cat {model}"), 1.25),),
    ),
]

MERGING = [
    *(
        Row(
            f"merge-{role}",
            title,
            ("2gb",),
            ours(f"sd-convert {{{role}}} -o {{out}}/a.safetensors"),
            (
                Peer(CP, goal),
                *(Peer(Command(peer, f"peer {peer} {{{role}}} {{out}}")) for peer in peers),
            ),
        )
        for role, title, goal, peers in [
            ("rows", "Merge 4 ranks, cut along rows", 1.3, []),
            ("columns", "Merge 4 ranks, cut along columns", 2, []),
            ("zero", "Merge 4 ranks of ZeRO-3", 1.3, ["zero_to_fp32"]),
            ("dcp", "Merge a distributed checkpoint", 1.3, ["accelerate"]),
        ]
    ),
    Row(
        "merge-many",
        "Merge 512 ranks",
        ("thousand",),
        ours("sd-convert {ranks512} -o {out}/a.safetensors"),
        (Peer(Command("128 ranks", "sd-convert {ranks128} -o {out}/a.safetensors"), 5),),
        most_memory=512e6,
    ),
    *(
        Row(
            name,
            title,
            ("llama",),
            ours(f"{line} -o {{out}}/a.safetensors"),
            peers,
            most_memory=MEMORY_GOAL,
        )
        for name, title, line, peers in [
            (
                "recipe-rows",
                "Recipe: rope, join, split and stack",
                f"sd-convert {{base}} --recipe {RECIPES}/rows.json",
                (Peer(CP_FOLDER, 1.3),),
            ),
            (
                "recipe-transpose",
                "Recipe: transpose every matrix",
                f"sd-convert {{base}} --recipe {RECIPES}/transpose.json",
                (Peer(CP_FOLDER, 3),),
            ),
            (
                "average",
                "Mean of two",
                "sd-average {base} {tuned}",
                (
                    Peer(CP_FOLDER, 2),
                    Peer(Command("mergekit", "peer mergekit {base} {tuned} {out}")),
                ),
            ),
            (
                "lora",
                "Merge a LoRA of rank 16",
                "sd-convert {base} --merge-lora {adapter}",
                (Peer(Command("PEFT", "peer peft {base} {adapter} {out}"), 1 / 5, by_cpu=True),),
            ),
        ]
    ),
]

LOADING = [
    Row(
        "start",
        "Start-up: list",
        ("small",),
        ours("sd-load {model}"),
        (Peer(Command("import torch", "peer import"), 1 / 100),),
    ),
    Row(
        "read",
        "Open from C and read every byte",
        ("2gb",),
        ours("read_all {model}"),
        (
            Peer(Command("torch.load", "peer sum {model}"), 1, without_import=True),
            Peer(
                Command("load_file", "peer sum-safetensors {safetensors}"), 1, without_import=True
            ),
            Peer(Command("bare mapping", "read_all --bare {model}")),
        ),
    ),
    Row(
        "python-open",
        "Python: start, import and open",
        ("2gb",),
        ours("python -c 'import statedict, sys; statedict.open(sys.argv[1])' {model}"),
        (Peer(Command("import torch", "peer import")),),
        most_seconds=0.05,
    ),
    *(
        Row(
            name,
            "Python: load, with CRCs",
            (size,),
            ours("peer package-load {model}"),
            (Peer(Command("torch.load", "peer copying-load {model}"), goal, without_import=True),),
        )
        for name, size, goal in [("python-load", "2gb", 1), ("python-load-many", "many", 1 / 5)]
    ),
    Row(
        "python-save",
        "Python: save",
        ("2gb",),
        ours("peer package-save {model} {out}/a.pt"),
        (Peer(Command("torch.save", "peer save {model} {out}/a.pt"), 1, without_import=True),),
    ),
]

DESCRIPTIONS = [
    Row(
        "list-many",
        "List",
        ("many",),
        ours("sd-load {model}"),
        (Peer(Command("torch.load", "peer load {model}"), 1 / 30),),
        most_memory=60e6,
    ),
    Row(
        "strip-many",
        "Strip to a new file",
        ("many",),
        STRIP,
        (Peer(TORCH_STRIP, 1 / 30),),
        most_memory=60e6,
    ),
    Row(
        "into",
        "Check the fit and find the rules",
        ("many",),
        ours("sd-load {model} --into {target}", status=1),
        (Peer(Command("torch.load", "peer load {model}")),),
        most_seconds=2,
        most_memory=120e6,
    ),
    Row(
        "like",
        "Rename like another file",
        ("many",),
        ours("sd-rename {model} --like {target} -o {out}/a.pt"),
        (Peer(TORCH_STRIP),),
        most_seconds=2,
    ),
    Row(
        "into-million",
        "Check the fit and find the rules",
        ("million",),
        ours("sd-load {model} --into {target}", status=1),
        (Peer(Command("a tenth of it", "sd-load {tenth} --into {tenth_target}", status=1), 11),),
    ),
    Row(
        "columns",
        "Hash a matrix saved as its columns",
        ("matrix",),
        ours("sd-load {column_views} --hash"),
        (Peer(Command("as its rows", "sd-load {row_views} --hash"), 10),),
    ),
    Row(
        "array",
        "List beside a numpy array",
        ("array",),
        ours("sd-load {array}"),
        (Peer(Command("cat", "cat {array}"), 3),),
        most_memory=MEMORY_GOAL,
    ),
    *(
        Row(
            role,
            f"Diff of three with {what}",
            ("values",),
            ours(f"sd-diff {{{role}}} {{{role}}} {{{role}}}"),
            (Peer(Command("diff of two", f"sd-diff {{{role}}} {{{role}}}"), 2),),
        )
        for role, what in [
            ("floats", "a list of 2,000,000 floats"),
            ("entries", "a dict of 3,000,000 entries"),
            ("log", "a log of 1,000,000 rows"),
        ]
    ),
]

KINDS = {
    "Editing and converting": EDITING,
    "Comparing and checking": CHECKING,
    "Merging and computing": MERGING,
    "Loading": LOADING,
    "Many tensors and values": DESCRIPTIONS,
}
ROWS = [row for rows in KINDS.values() for row in rows]

"""Runs commands on the inputs, each from the same state of the page cache."""

import contextlib
import mmap
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import inputs
from rows import Command

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("STATEDICT_BUILD_DIR", HERE.parents[1] / "build"))
os.environ["PYTHONPATH"] = str(BUILD / "python")


class Skipped(Exception):
    """This machine cannot take a measurement; the text says why."""


@dataclass(frozen=True)
class Figures:
    seconds: float
    without_import: float | None  # for Python
    peak_memory: float
    new_space: float
    cpu_seconds: float = 0


def summary(runs: Sequence[Figures]) -> Figures:
    """The median times, and the worst memory and space."""
    own = [run.without_import for run in runs if run.without_import is not None]
    return Figures(
        statistics.median(run.seconds for run in runs),
        statistics.median(own) if own else None,
        max(run.peak_memory for run in runs),
        max(run.new_space for run in runs),
        statistics.median(run.cpu_seconds for run in runs),
    )


def memory_figure(field: str) -> int:
    lines = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * int(lines[field].split()[0])


def require_disk(folder: Path, size: float) -> None:
    if shutil.disk_usage(folder).free < 1.05 * size:
        raise Skipped(f"it needs {size / 1e9:.0f} GB of free disk")


def program(name: str) -> list[str]:
    if name == "peer":
        return [sys.executable, str(HERE / "peers.py")]
    if name == "python":
        return [sys.executable]
    built = shutil.which(name, path=f"{BUILD / 'bin'}:{BUILD / 'tests'}")
    if not built and name.startswith("sd-"):
        raise Skipped(f"{name} is not built")
    return [built or name]


def flush(path: Path) -> None:
    subprocess.run(["sync", "--file-system", path], check=True)


def set_cache(path: Path, warm: bool) -> None:
    if path.is_dir():
        for inner in path.iterdir():
            set_cache(inner, warm)
        return
    with open(path, "rb", buffering=0) as file:
        if not warm:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return
        block = bytearray(1 << 20)
        while file.readinto(block):
            pass


def touch_free_memory(size: int) -> None:
    """A virtual machine may hand idle memory back to its host, and then pays several times as much
    for a page. Without this, a writer's time would depend on which command ran before it."""
    size = min(size, memory_figure("MemFree") // 2)
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        pass


@dataclass
class Workspace:
    """A folder with the files of one input."""

    folder: Path
    spec: inputs.Input
    counts_space: bool = False

    def path(self, role: str) -> Path:
        return self.folder / inputs.FILES[role]

    def provide(self, roles: frozenset[str], room_for_output: bool) -> None:
        """Makes these files, and deletes the others."""
        for role in inputs.FILES.keys() - roles:
            shutil.rmtree(self.path(role), ignore_errors=True)
            self.path(role).unlink(missing_ok=True)
        missing = [role for role in roles if not self.path(role).exists()]
        require_disk(self.folder, (len(missing) + room_for_output) * self.spec.size)
        for role in missing:
            inputs.write(self.spec, role, self.path(role))
            flush(self.path(role))
            # Some writers leave huge pages in the cache, which are quicker to map, and some do not.
            set_cache(self.path(role), warm=False)

    @contextlib.contextmanager
    def patch_undone(self) -> Iterator[None]:
        """A patch only appends, so cutting the file restores it."""
        path = self.path("model")
        if not path.exists():
            yield
            return
        before = path.stat()
        yield
        after = path.stat()
        if after.st_ino != before.st_ino:
            raise RuntimeError(f"{path} was replaced, not patched")
        if after.st_size != before.st_size:
            os.truncate(path, before.st_size)
            flush(path)

    def run(self, command: Command, warm: bool) -> Figures:
        out, timing, printed = (self.folder / name for name in ("out", "timing", "printed"))
        places = {role: self.path(role) for role in command.files}
        words = [word.format(out=out, **places) for word in command.words]
        line = [*program("timed"), str(timing), *program(words[0]), *words[1:]]
        for path in places.values():
            set_cache(path, warm)
        if command.writes:
            touch_free_memory(2 * self.spec.size)
        out.mkdir()
        used = shutil.disk_usage(out).used
        with self.patch_undone(), open(printed if command.is_python else os.devnull, "w") as file:
            done = subprocess.run(line, stdout=file, stderr=subprocess.PIPE, text=True)
        if self.counts_space:
            # Btrfs tells what a file takes only once it is on disk.
            flush(self.folder)
        new_space = shutil.disk_usage(out).used - used
        shutil.rmtree(out)
        # The file system frees the output's blocks now, and not on the next command's time.
        flush(self.folder)
        if done.returncode != command.status:
            raise RuntimeError(f"{command.line} ended with {done.returncode}: {done.stderr}")
        seconds, peak_memory, cpu_seconds = map(float, timing.read_text().split())
        own = float(printed.read_text().split()[-1]) if command.is_python else None
        return Figures(seconds, own, peak_memory, new_space, cpu_seconds)

    def measure(self, commands: list[Command], warm: bool, repeats: int) -> dict[Command, Figures]:
        """The commands take turns, so that a slow moment of the machine hits them alike."""
        needed = max(len(command.files) + command.writes for command in commands) * self.spec.size
        if warm and needed > memory_figure("MemAvailable"):
            raise Skipped(f"a warm cache needs {needed / 1e9:.0f} GB of memory")
        rounds = [[self.run(command, warm) for command in commands] for _ in range(repeats)]
        return {c: summary([runs[i] for runs in rounds]) for i, c in enumerate(commands)}


@contextlib.contextmanager
def mounted_image(kind: str, folder: Path, size: int) -> Iterator[Path]:
    """Mounts a new "xfs" or "btrfs" file system on a loop device."""
    if os.geteuid() != 0 or not shutil.which(f"mkfs.{kind}"):
        raise Skipped(f"mounting an image needs root and mkfs.{kind}")
    require_disk(folder, size)
    image, mount = folder / f"{kind}.img", folder / kind
    mount.mkdir(exist_ok=True)
    image.touch()
    try:
        os.truncate(image, size)
        options = ["-m", "reflink=1"] if kind == "xfs" else []
        subprocess.run([f"mkfs.{kind}", *options, image], stdout=subprocess.DEVNULL, check=True)
        done = subprocess.run(["mount", "-o", "loop", image, mount], capture_output=True, text=True)
        if done.returncode != 0:
            raise Skipped(f"the image cannot be mounted: {' '.join(done.stderr.split())}")
        try:
            yield mount
        finally:
            subprocess.run(["umount", mount], check=True)
    finally:
        image.unlink()

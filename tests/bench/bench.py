"""Measures the tools against their peers. Exits with 1 if a goal is missed."""

import argparse
import compileall
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import chart
import results
import safetensors
import tables
import torch
from inputs import INPUTS
from measure import BUILD, HERE, Skipped, Workspace, memory_figure, mounted_image
from results import Result
from rows import ROWS, Command, Row

DOCS = HERE.parents[1] / "docs"
STORED = BUILD / "bench.json"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)

    def add_list(option: str, choices: list[str], default: list[str]) -> None:
        usual = "all" if default == choices else " ".join(default)
        remark = f"any of: {' '.join(choices)} (default: {usual})"
        parser.add_argument(
            option, nargs="+", choices=choices, default=default, metavar="NAME", help=remark
        )

    names = [row.name for row in ROWS]
    add_list("--rows", names, names)
    add_list("--inputs", list(INPUTS), [name for name in INPUTS if name not in ("20gb", "million")])
    add_list("--caches", ["warm", "cold"], ["warm", "cold"])
    add = parser.add_argument
    add("--repeats", type=int, default=3, metavar="N", help="runs of each command (default: 3)")
    add("--goals-only", action="store_true", help="leave out the peers that set no goal")
    add("--folder", type=Path, default=BUILD, help="where to make the inputs, for the time being")
    add("--add", action="store_true", help=f"add to the earlier results in {STORED.name}")
    add("--write-docs", action="store_true", help="put the results in docs/performance.md")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


def commands_of(row: Row, options: argparse.Namespace) -> list[Command]:
    return [row.ours] + [peer.command for peer in row.peers if peer.goal or not options.goals_only]


def measure_group(
    workspace: Workspace, rows: list[Row], options: argparse.Namespace
) -> Iterator[Result]:
    """These rows use the same files, and a command that several of them have runs for all."""
    commands = list(dict.fromkeys(c for row in rows for c in commands_of(row, options)))
    roles = frozenset().union(*(command.files for command in commands))
    spec = workspace.spec
    for cache in options.caches:
        group = [Result(row.name, spec.name, cache, options.repeats) for row in rows]
        try:
            with contextlib.ExitStack() as stack:
                place = workspace
                if kind := rows[0].file_system:
                    image = mounted_image(kind, place.folder, 2 * spec.size + 2 * 10**9)
                    place = Workspace(stack.enter_context(image), spec, counts_space=True)
                place.provide(roles, any(command.writes for command in commands))
                figures = place.measure(commands, cache == "warm", options.repeats)
            for result in group:
                result.figures = {c.label: figures[c] for c in commands_of(result.row, options)}
        except Skipped as reason:
            for result in group:
                result.skipped = str(reason)
        yield from group


def measure_all(options: argparse.Namespace) -> Iterator[Result]:
    for name in options.inputs:
        groups: dict[object, list[Row]] = {}
        for row in ROWS:
            if row.name in options.rows and name in row.inputs:
                files = frozenset().union(*(c.files for c in commands_of(row, options)))
                groups.setdefault((files, row.file_system), []).append(row)
        with tempfile.TemporaryDirectory(prefix="bench-", dir=options.folder) as folder:
            for rows in groups.values():
                yield from measure_group(Workspace(Path(folder), INPUTS[name]), rows, options)


def machine(folder: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    file_system = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
    cp = subprocess.check_output(["cp", "--version"], text=True).splitlines()[0].split()[-1]
    return (
        f"Measured on {len(os.sched_getaffinity(0))} CPUs "
        f"({model[1] if model else os.uname().machine}) with "
        f"{memory_figure('MemTotal') / 1e9:.0f} GB of memory, "
        f"Linux {os.uname().release.split('-')[0]} and {file_system},\nagainst "
        f"PyTorch {torch.__version__}, safetensors {safetensors.__version__} and coreutils {cp}."
    )


def write_docs(measured: list[Result], description: str) -> None:
    page = DOCS / "performance.md"
    start, end = "<!-- ./run bench --write-docs writes from here -->", "<!-- to here -->"
    before, rest = page.read_text().split(start)
    figures = f"{description}\n\n{tables.markdown(measured)}"
    page.write_text(f"{before}{start}\n\n{figures}\n{end}{rest.split(end)[1]}")
    (DOCS / "performance.svg").write_text(chart.svg(measured))


def main() -> int:
    options = parse_arguments()
    # The inputs are deleted, and the image unmounted, on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # As pip does on installing. Otherwise each import may compile the package anew.
    compileall.compile_dir(BUILD / "python", quiet=1)
    earlier = results.fetch(STORED) if options.add else []
    print(machine(options.folder), end="\n\n", flush=True)
    measured = []
    for result in measure_all(options):
        print(tables.plain(result), end="\n\n", flush=True)
        measured.append(result)
        results.store(results.merged(earlier, measured), STORED)
    if options.write_docs:
        write_docs(results.merged(earlier, measured), machine(options.folder))
    missed = sum(result.misses for result in measured)
    skipped = sum(bool(result.skipped) for result in measured)
    print(f"{len(measured) - missed - skipped} met their goals, {missed} missed, {skipped} skipped")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

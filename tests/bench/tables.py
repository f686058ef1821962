"""Results as text: for the terminal, and as Markdown."""

from inputs import INPUTS
from measure import Figures
from results import Result
from rows import CLONE_SPACE_GOAL, KINDS, Peer


def rounded(number: float) -> str:
    """To three digits, without an exponent."""
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def time_text(seconds: float) -> str:
    return f"{rounded(seconds)} s" if seconds >= 1 else f"{rounded(1000 * seconds)} ms"


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def judged(text: str, goal: str, met: bool) -> str:
    return f"{text} (goal {goal}{'' if met else ', MISSED'})"


def ratio_text(result: Result, peer: Peer) -> str:
    """Worded as the goal is: as a speed-up, or as a multiple of the peer's time."""
    ratio = result.ratio(peer)
    if peer.goal is None:
        return f"{rounded(1 / ratio)}× as fast"
    if peer.by_cpu:
        return judged(f"{ratio:.2f}× its CPU time", f"{peer.goal:g}×", result.meets(peer))
    if peer.goal < 1:
        return judged(f"{rounded(1 / ratio)}× as fast", f"{1 / peer.goal:g}×", result.meets(peer))
    against = "time after imports" if peer.without_import else "time"
    return judged(f"{ratio:.2f}× its {against}", f"{peer.goal:g}×", result.meets(peer))


def our_time_text(result: Result) -> str:
    text, most = time_text(result.own_seconds), result.row.most_seconds
    return text if most is None else judged(text, f"{most:g} s", result.meets_time)


def memory_text(result: Result) -> str:
    text = size_text(result.ours.peak_memory)
    return text if result.meets_memory else judged(text, size_text(result.memory_goal), False)


def space_text(result: Result) -> str:
    text = f"{result.space_share:.2%} new space"
    return judged(text, f"{CLONE_SPACE_GOAL:.0%}", result.meets_space)


def own_time_text(figures: Figures) -> str:
    """Below a millisecond, there was nothing to do but import."""
    return time_text(own) if (own := figures.without_import or 0) >= 1e-3 else ""


def heading(result: Result) -> str:
    runs = f"median of {result.repeats}" if result.repeats > 1 else "one run"
    return f"{INPUTS[result.input].title}, {result.cache} cache, {runs}"


def plain(result: Result) -> str:
    title = f"{result.row.title}: {heading(result)}"
    if result.skipped:
        return f"{title}\n  skipped: {result.skipped}"
    space = space_text(result) if result.row.file_system else ""
    lines = [(result.row.ours.label, our_time_text(result), memory_text(result), space)]
    for peer, theirs in result.peers:
        memory = size_text(theirs.peak_memory)
        lines.append(
            (peer.command.label, time_text(theirs.seconds), memory, ratio_text(result, peer))
        )
        if own_time_text(theirs):
            lines.append(("  after imports", own_time_text(theirs), "", ""))
    return "\n".join([title, *(f"  {a:15}{b:>8} {c:>7}  {d}".rstrip() for a, b, c, d in lines)])


def markdown_rows(result: Result) -> list[list[str]]:
    size = INPUTS[result.input].title + (", cold" if result.cache == "cold" else "")
    if result.skipped:
        return [[result.row.title, size, *[""] * 5, f"skipped: {result.skipped}"]]
    title = (
        f"{result.row.title}: {space_text(result)}" if result.row.file_system else result.row.title
    )
    ours = [title, size, our_time_text(result), memory_text(result)]
    return [
        [
            *(ours if i == 0 else [""] * len(ours)),
            peer.command.label,
            time_text(theirs.seconds) + (f" ({own})" if (own := own_time_text(theirs)) else ""),
            size_text(theirs.peak_memory),
            ratio_text(result, peer),
        ]
        for i, (peer, theirs) in enumerate(result.peers)
    ]


def markdown(results: list[Result]) -> str:
    lines = []
    for kind, rows in KINDS.items():
        group = [result for row in rows for result in results if result.row == row]
        if not group:
            continue
        lines += [
            f"### {kind}",
            "",
            "| Work | Input | Time | Memory | Peer | Its time | Its memory | We are |",
            "|---|---|--:|--:|---|--:|--:|---|",
            *(f"| {' | '.join(cells)} |" for result in group for cells in markdown_rows(result)),
            "",
        ]
    return "\n".join(lines)

"""Loading a checkpoint into a model whose keys may be spelled differently."""

from __future__ import annotations

import warnings
from typing import Any

from . import _native
from ._calls import Path
from ._errors import FitError
from ._frameworks import import_framework
from ._load import convert
from ._pickling import as_checkpoint
from ._results import counted, printable, section
from ._weights import open_weights

_MISSING, _UNEXPECTED = 1, 2  # of sd_misfit_kind
_ROTARY, _RENUMBERED = 6, 8  # of sd_remark_kind


class Fit:
    """What `load_into` did.

    Attributes:
        tensors: How many keys of the model were loaded.
        rules: The renames, each a pattern and a replacement as for `re.sub`.
        tied: The keys that the file lacks, and the key that each was loaded from.
        ignored: The keys of the file that the model lacks.
    """

    def __init__(self) -> None:
        self.tensors = 0
        self.rules: list[tuple[str, str]] = []
        self.tied: dict[str, str] = {}
        self.ignored: list[str] = []

    def __repr__(self) -> str:
        tied = [f"{printable(key)} from {printable(other)}" for key, other in self.tied.items()]
        return (
            f"Loaded {counted(self.tensors, 'tensor')}"
            + section("Renamed by:", _rule_lines(self.rules))
            + section("Tied:", tied)
            + section("Ignored:", [printable(key) for key in self.ignored])
        )


def _rule_lines(rules: list[tuple[str, str]]) -> list[str]:
    return [f"'{printable(pattern)}' -> '{printable(result)}'" for pattern, result in rules]


def _find_ties(model: Any, checkpoint: _native.Checkpoint, missing: list[str]) -> dict[str, str]:
    """The model or the file may say that a missing key is another name for one that is there."""
    present = {key for key, _ in _native.root_tensors(checkpoint)}
    own = model.state_dict(keep_vars=True)
    loaded_as = {id(tensor): key for key, tensor in own.items() if key in present}
    noted = dict(_native.about(checkpoint)[2])
    others = {key: loaded_as.get(id(own.get(key)), noted.get(key)) for key in missing}
    return {key: other for key, other in others.items() if other is not None and other in present}


def _fit_keys(model: Any, path: Path, checkpoint: _native.Checkpoint, lenient: bool) -> Fit:
    """Renames the checkpoint's keys until it fits, or raises."""
    fit, readings, remarks = Fit(), 1, list[tuple[int, str]]()
    with as_checkpoint(model.state_dict(), arrays_are_tensors=False) as needs:
        misfits, report = _native.fit(checkpoint, needs)
        if misfits:
            readings, fit.rules, remarks = _native.rename_like(checkpoint, needs)
            misfits, report = _native.fit(checkpoint, needs)
    fit.tied = _find_ties(model, checkpoint, [key for kind, key in misfits if kind == _MISSING])
    fit.ignored = [key for kind, key in misfits if kind == _UNEXPECTED]
    unsolved = len(misfits) - len(fit.tied) - len(fit.ignored)
    is_wrong = readings > 1 or any(kind == _ROTARY for kind, _ in remarks)
    if unsolved or is_wrong or (fit.ignored and not lenient):
        if readings > 1:
            advice = (
                f"{readings:,} ways to rename it fit equally well. sd-rename --like shows them."
            )
        elif unsolved or is_wrong:
            advice = "The tool sd-rename, with --like and --draft, writes a recipe to convert it."
        else:
            advice = "To load it without the unexpected keys, pass ignore_unexpected=True."
        raise FitError(
            f"{printable(path)}: does not fit the model, which is unchanged"
            + section("After renaming by:", _rule_lines(fit.rules) if readings == 1 else [])
            + f"\n{report}".rstrip()
            + section("Beyond the names:", [text for _, text in remarks]),
            advice,
        )
    for text in [text for kind, text in remarks if kind == _RENUMBERED]:
        warnings.warn(f"{printable(path)}: {text}", stacklevel=3)
    return fit


def _load_or_restore(model: Any, weights: dict[str, Any], assign: bool) -> None:
    """A hook, a lack of memory or Ctrl-C can still stop load_state_dict() halfway."""
    torch = import_framework("torch")
    tables = [table for part in model.modules() for table in (part._parameters, part._buffers)]
    slots = [(table, dict(table)) for table in tables]
    tensors = {id(t): t for table in tables for t in table.values() if t is not None}
    real = [t for t in tensors.values() if not t.is_meta and not torch.nn.parameter.is_lazy(t)]
    copies = [] if assign else [(t, t.detach().to("cpu", copy=True)) for t in real]
    try:
        model.load_state_dict(weights, strict=True, **({"assign": True} if assign else {}))
    except BaseException:
        for table, entries in slots:
            table.update(entries)
        for tensor, copy in copies:
            tensor.detach().copy_(copy)
        raise


def _for_assignment(model: Any, weights: dict[str, Any]) -> None:
    """Assigning takes tensors as they are, so they first get the model's dtypes and ties."""
    torch = import_framework("torch")
    made: dict[int, Any] = {}
    for key, own in model.state_dict(keep_vars=True).items():
        if key in weights and isinstance(own, torch.Tensor):
            if id(own) not in made:
                tensor = weights[key].to("cpu" if own.is_meta else own.device, own.dtype)
                is_parameter = isinstance(own, torch.nn.Parameter)
                wrap = torch.nn.Parameter if is_parameter else lambda tensor, _: tensor
                made[id(own)] = wrap(tensor, own.requires_grad)
            weights[key] = made[id(own)]


def load_into(
    model: Any,
    path: Path,
    select: str | None = None,
    *,
    ignore_unexpected: bool = False,
    check: bool = True,
    member: str | None = None,
) -> Fit:
    """Finds the state dict in a checkpoint, fits its keys to the model, and loads it strictly.

    If it raises, the model is as it was. `FitError` has the report of `sd-load --into`. A model on
    the meta device takes the file's tensors as its own, on the CPU.

    Args:
        ignore_unexpected: Go without the keys of the file that the model lacks.
    """
    checkpoint = open_weights(path, select, member, check)
    fit = _fit_keys(model, path, checkpoint, ignore_unexpected)
    assign = any(getattr(tensor, "is_meta", False) for tensor in model.state_dict().values())
    weights = convert(path, checkpoint, check=check, mmap=not assign)
    weights.update({key: weights[other] for key, other in fit.tied.items()})
    for key in fit.ignored:
        del weights[key]
    if assign:
        _for_assignment(model, weights)
    try:
        _load_or_restore(model, weights, assign)
    except RuntimeError as failure:
        message = f"{printable(path)}: the model refuses it, and is unchanged: {failure}"
        raise FitError(message) from failure
    fit.tensors = len(weights)
    return fit

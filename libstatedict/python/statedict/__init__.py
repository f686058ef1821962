"""Load, save, compare and verify PyTorch checkpoints without running their code.

Importing this package imports neither torch nor numpy.
"""

import importlib

from ._errors import (
    AmbiguousError,
    ArgumentError,
    ChecksumError,
    ConflictError,
    DeviceError,
    Error,
    FileError,
    FitError,
    FormatError,
    LimitError,
    NoSuchFileError,
    NotFoundError,
    OmissionWarning,
    OutOfMemoryError,
    UnsupportedError,
)
from ._lazy import LazyTensor, Weights, open
from ._native import VERSION as __version__

# Starting is quick because these are imported on first use, and `typing` with them.
_MODULES = [
    "_load",
    "_save",
    "_object",
    "_omissions",
    "_compare",
    "_fit",
    "_numbers",
    "_ranks",
    "_verify",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._compare import Diff, Difference, Layer, diff
    from ._fit import Fit, load_into
    from ._load import load, load_weights
    from ._numbers import Branch, Stats, TensorStats, Tree, stats, tree
    from ._object import Object
    from ._omissions import Omission
    from ._ranks import Dispute, RankComparison, compare_ranks
    from ._save import save
    from ._verify import Finding, Verification, verify
else:

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else []:
            names = vars(importlib.import_module(f".{module}", __name__))
            if name in names:
                globals()[name] = names[name]
                return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "AmbiguousError",
    "ArgumentError",
    "Branch",
    "ChecksumError",
    "ConflictError",
    "DeviceError",
    "Diff",
    "Difference",
    "Dispute",
    "Error",
    "FileError",
    "Finding",
    "Fit",
    "FitError",
    "FormatError",
    "Layer",
    "LazyTensor",
    "LimitError",
    "NoSuchFileError",
    "NotFoundError",
    "Object",
    "Omission",
    "OmissionWarning",
    "OutOfMemoryError",
    "RankComparison",
    "Stats",
    "TensorStats",
    "Tree",
    "UnsupportedError",
    "Verification",
    "Weights",
    "__version__",
    "compare_ranks",
    "diff",
    "load",
    "load_into",
    "load_weights",
    "open",
    "save",
    "stats",
    "tree",
    "verify",
]

"""Load, save, compare and verify PyTorch checkpoints without running their code.

Importing this package imports neither torch nor numpy.
"""

from ._compare import Diff, Difference, Layer, diff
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
from ._fit import Fit, load_into
from ._lazy import LazyTensor, Weights, open
from ._load import load, load_weights
from ._native import VERSION as __version__
from ._numbers import Branch, Stats, TensorStats, Tree, stats, tree
from ._object import Object
from ._ranks import Dispute, RankComparison, compare_ranks
from ._results import Omission
from ._save import save
from ._verify import Finding, Verification, verify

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

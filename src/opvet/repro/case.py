"""A saved case is a safetensors file whose metadata is JSON. Loading one runs no code.

The structs here are the stored format. A change to their fields needs a new `SCHEMA`. Those that an
earlier version lacks have defaults, which say what a case of that version meant.
"""

import hashlib
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import msgspec
import numpy as np
from msgspec import MsgspecError
from numpy.lib.stride_tricks import as_strided
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialized

from opvet import files
from opvet.call import hooks
from opvet.compare.precision import Array, DType, category
from opvet.findings import Finding, UsageError
from opvet.frameworks.layout import element_strides, laid_out_like

SCHEMA = 3
VALUE, GRADIENT, SECOND = STAGES = ("value", "gradient", "second-derivative")

_FOLDER, _SUFFIX, _KEY = "cases", ".case", "opvet"
_DAMAGE = (SafetensorError, MsgspecError, OSError, KeyError, ValueError, TypeError)
# Strides that overflow 32 bits, on elements of 16 bytes, stay well within this many bytes.
_WIDEST_SPAN = 1 << 40


class Form(msgspec.Struct, frozen=True):
    """This describes an array without its values."""

    name: str
    dtype: str
    shape: list[int]

    @staticmethod
    def of(name: str, array: Array) -> "Form":
        return Form(name, array.dtype.name, list(array.shape))

    @property
    def numpy(self) -> DType:
        dtype: DType = np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))
        if category(dtype) == "other":
            raise ValueError(f"{self.dtype} is no numeric dtype")
        return dtype


class Claim(msgspec.Struct, frozen=True):
    """A claim names one number that is wrong, so that a script can show it without opvet."""

    quantity: str
    """It is `output`, `shape`, `dtype`, a changed `input`, `stale`, `gradient` or `second`."""
    which: int
    """This is the position of the output or the input."""
    places: list[int]
    """These are flat indices. In a gradient, a complex number counts as two."""
    got: str
    expected: str
    """Numbers are kept as Python spells them, since JSON has no NaN and no complex numbers."""
    slack: float = 0.0
    output: str = ""
    """If this names an output, `places` is the index of one element of it."""

    @staticmethod
    def of(finding: Finding) -> "Claim | None":
        """Return the claim that a finding's worst element is wrong, if it has one."""
        if (worst := finding.worst) is None or not finding.tensor:
            return None
        numbers = repr(worst.actual), repr(worst.expected)
        slack = worst.bound if np.isfinite(worst.bound) else 0.0
        return Claim("output", 0, list(worst.index), *numbers, slack, finding.tensor)


class StoredFinding(msgspec.Struct, frozen=True):
    kind: str
    message: str


class StoredFault(msgspec.Struct, frozen=True):
    finding: StoredFinding
    claim: Claim | None = None
    varied: bool = False
    """This is set if a gradient's cotangent is varied, and not all ones."""
    outputs: list[Form] = []


class StoredTraits(msgspec.Struct, frozen=True):
    """The sweep had inferred these of the operator. They are in the order of `OpProperties`."""

    pointwise: bool
    uniform: bool
    twin: bool
    input_scale: float
    output_scale: float
    gradient_scale: float
    spanning: tuple[int, ...]


class Code(msgspec.Struct, frozen=True):
    """This Python source leaves the operator in `operator`, and perhaps defines `reference`.

    A reference that takes tensors comes with their package, as `reference_framework`.
    """

    text: str
    missing: list[str]
    """The values of these names could not be written down."""
    arguments: str
    """This is the text between the call's parentheses. The tensors go by the recipe's `names`."""


class CallSource(msgspec.Struct, frozen=True):
    """This says how to make the call again."""

    framework: str
    """This is the framework's package, or the module of an added framework's adapter."""
    names: list[str]
    live: Code
    """It imports the user's code where it can, so that a replay sees a fix."""
    standalone: Code
    """It quotes that code, and leaves the reference out."""
    folders: list[str] = []
    """The user's code is imported from these folders."""
    device: str = "cpu"
    kept: list[str] | None = None
    """Only these outputs count. If it is None, all do."""


class Input(Form, frozen=True):
    strides: list[int]
    offset: int = 0
    """This many elements of its storage lie before it."""
    is_parameter: bool = False
    """This is set if the operator holds the input. The recipe's code finds it by its name."""


class CaseHeader(msgspec.Struct, frozen=True):
    schema: int
    operator: str
    name: str
    stage: str
    compiled: bool
    cause: str
    text: str
    ordinary: bool
    thorough: bool
    writable: list[int]
    wrt: list[int]
    seed: int
    traits: StoredTraits
    fault: StoredFault
    versions: dict[str, str]
    recipe: CallSource | None
    inputs: list[Input]
    earlier: list[Input] = []
    """A call with these inputs must come first, for the state that it leaves behind."""
    destroys: list[str] = []
    """These are the words in `inplace` that name no argument."""
    rtol: float = 0.0
    module: str | None = None
    """In a case of `locate`, this is the path of the faulty module within the operator."""
    cotangents: list[Input] = []
    """The operator's results had these cotangents in the model. They go by the results' names."""


@dataclass(frozen=True)
class SavedCase:
    record: CaseHeader
    arrays: Sequence[Array]
    earlier: Sequence[Array] = ()
    cotangents: Sequence[Array] = ()

    def write(self, folder: Path | None) -> Path:
        """Save the case in `folder`, or else in the project's own, which git ignores."""
        # Arrays are stored as bytes, since safetensors' NumPy side lacks half of the dtypes.
        raw = [array.tobytes() for array in (*self.arrays, *self.earlier, *self.cotangents)]
        arrays = {str(at): np.frombuffer(data, np.uint8) for at, data in enumerate(raw)}
        content = serialized(arrays, {_KEY: msgspec.json.encode(self.record).decode()})
        stem = re.sub(r"(?a)\W+", "_", self.record.operator).strip("_")[:60] or "operator"
        # The name comes from what makes it the same case, so that a rerun replaces the file.
        identity = msgspec.json.encode([self.record.name, self.record.recipe, self.record.inputs])
        name = f"{stem}-{hashlib.sha256(identity + b''.join(raw)).hexdigest()[:8]}{_SUFFIX}"
        folder = folder or hooks.current().case_folder or files.project_folder(_FOLDER)
        path = folder.resolve() / name
        if path.exists():
            load(path)  # It refuses a file that is no case, which must not be replaced.
        files.replace_file(path, content)
        self._receipt().touch()
        return path

    @property
    def source(self) -> CallSource:
        if self.record.recipe is None:
            raise UsageError(
                f"{self.record.operator} is no Python function, so this case holds its inputs "
                "only. Run its test again with opvet run --sweep."
            )
        return self.record.recipe

    @property
    def is_trusted(self) -> bool:
        """Tell whether one of this user's own runs has written this very code."""
        return self._receipt().exists()

    def _receipt(self) -> Path:
        digest = hashlib.sha256(msgspec.json.encode(self.record.recipe)).hexdigest()
        return files.cache_folder("receipts") / digest


def versions(package: str) -> dict[str, str]:
    used = package, "numpy"
    return {name: str(getattr(sys.modules.get(name), "__version__", "")) for name in used}


def described(name: str, array: Array, offset: int = 0, is_parameter: bool = False) -> Input:
    strides = element_strides(array)
    return Input(name, array.dtype.name, list(array.shape), strides, offset, is_parameter)


def load(path: Path) -> SavedCase:
    if not path.exists() and path.with_name(path.name + _SUFFIX).exists():
        path = path.with_name(path.name + _SUFFIX)
    if not path.is_file():
        folder = files.PROJECT_FOLDER / _FOLDER
        raise UsageError(f"{path} is not a file. A failed sweep names its case, under {folder}.")
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {})[_KEY]
            if (schema := json.loads(text)["schema"]) > SCHEMA:
                raise UsageError(f"{path} has format {schema}, which needs a newer opvet.")
            record = msgspec.json.decode(text, type=CaseHeader)
            forms = enumerate([*record.inputs, *record.earlier, *record.cotangents])
            arrays = [_array(file.get_tensor(str(at)), form) for at, form in forms]
    except MemoryError:
        raise UsageError(
            f"The strides in {path} need more addresses than this system lends."
        ) from None
    except _DAMAGE as error:
        raise UsageError(f"{path} is not a case that opvet saved, or is damaged: {error}") from None
    first, second = len(record.inputs), len(record.inputs) + len(record.earlier)
    return SavedCase(record, arrays[:first], arrays[first:second], arrays[second:])


def _array(raw: Array, form: Input) -> Array:
    values = np.frombuffer(raw.tobytes(), form.numpy).reshape(form.shape).copy()
    span = sum(abs(step) * (size - 1) for step, size in zip(form.strides, form.shape, strict=True))
    if form.offset < 0 or (form.offset + span) * values.itemsize > _WIDEST_SPAN:
        raise ValueError(f"{form.name} has a layout that no tensor has")
    if not values.size:
        return values
    # This view of single bytes only lends its strides, and is never read.
    return laid_out_like(values, as_strided(np.empty(1, np.uint8), form.shape, form.strides))

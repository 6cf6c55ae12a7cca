"""Options that name arguments, and the other examples that they ask for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from opvet.call.call import Arguments
from opvet.compare.precision import DType, category, is_inexact
from opvet.compare.structure import leaves, map_leaves
from opvet.findings import UsageError
from opvet.frameworks import Framework

Key = int | str


def by_position(
    arguments: Arguments, given: Mapping[Key, Any], option: str, *, of_tensors: bool
) -> dict[int, Any]:
    if not isinstance(given, Mapping):
        raise UsageError(f"{option} must be a dict by the positions or names of arguments.")
    names = arguments.parameter_names()
    usable = [at for at in range(len(names)) if (at in arguments.positions) == of_tensors]
    found = {}
    for key, value in given.items():
        matches = [at for at in usable if key in (at, at - len(names), names[at])]
        if not matches:
            choices = ", ".join(f"{at} ({names[at]!r})" for at in usable) or "none"
            kind = "tensor" if of_tensors else "positional argument that is not a tensor"
            raise UsageError(f"{option}: {key!r} is no {kind}. There are: {choices}.")
        found[matches[0]] = value
    return found


def examples_of(
    fn: Callable[..., Any],
    example: tuple[Any, ...],
    dtypes: Collection[Any],
    attributes: Mapping[Key, Sequence[Any]],
) -> list[tuple[str, tuple[Any, ...]]]:
    """The example itself, and then each variation of it under a title."""
    arguments, examples = Arguments(fn, example), [("", example)]
    names = arguments.parameter_names()
    for at, values in by_position(arguments, attributes, "attributes", of_tensors=False).items():
        if not isinstance(values, list | tuple | range):
            raise UsageError(f"attributes needs a list of values for an argument, not {values!r}.")
        before, after = example[:at], example[at + 1 :]
        examples += [(f"{names[at]}={value!r}", (*before, value, *after)) for value in values]
    for dtype in map(dtype_named, dtypes if isinstance(dtypes, list | tuple | set) else [dtypes]):
        examples.append((dtype.name, _cast(example, arguments.framework, dtype)))
    return examples


def dtype_named(given: Any) -> DType:
    name = getattr(given, "__name__", None) or str(given).rpartition(".")[2]
    with suppress(TypeError):
        if category(dtype := np.dtype(getattr(ml_dtypes, name, name))) != "other":
            return dtype
    raise UsageError(f"{given!r} is no dtype. Give names such as 'float16' or 'int64'.")


def _cast(example: tuple[Any, ...], framework: Framework, dtype: DType) -> tuple[Any, ...]:
    """Floats take the dtype; integers do if there are no floats, as they are then no indices."""
    arrays = [framework.to_numpy(leaf) for _, leaf in leaves(example) if framework.owns(leaf)]
    floats = any(is_inexact(array.dtype) for array in arrays)

    def cast(leaf: Any) -> Any:
        array = framework.to_numpy(leaf) if framework.owns(leaf) else None
        if array is None or (floats and not is_inexact(array.dtype)):
            return leaf
        values = array.real if dtype.kind != "c" else array + 0.5j * np.flip(array)
        if floats and not is_inexact(dtype):
            values = np.ceil(np.abs(values) * 4) * (np.sign(values) if dtype.kind == "i" else 1)
        return framework.from_numpy(np.array(values).astype(dtype), leaf)

    with framework.double_precision():
        return tuple(map_leaves(cast, example))

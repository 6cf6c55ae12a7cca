"""Make the variations of the example that `dtypes` and `attributes` ask for."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import Any

import ml_dtypes
import numpy as np

from opvet.call.arguments import Arguments, Key, signature_of
from opvet.compare.precision import Array, DType, category, is_inexact
from opvet.findings import UsageError
from opvet.frameworks.protocol import Tensor

# Each pair of attributes meets in every combination, so the number of sweeps grows quickly.
_MOST_VARIATIONS = 200


def by_slot(
    arguments: Arguments, given: Mapping[Key, Any], option: str, among: Collection[int], kind: str
) -> dict[int, Any]:
    """Turn an option's keys, which are names or positions, into the arguments' slots."""
    if not isinstance(given, Mapping):
        raise UsageError(f"{option} must be a dict by the positions or names of arguments.")
    slots = partial(arguments.slots, option=option, among=among, kind=kind)
    return {slot: value for key, value in given.items() for slot in slots([key])}


def examples_of(
    given: Arguments,
    dtypes: Collection[Any],
    attributes: Mapping[Key, Sequence[Any]],
    *,
    exact: bool = False,
) -> list[tuple[str, Arguments]]:
    """Return the example and then each variation, with its title and its parameters."""
    example = given.with_parameters(exact=exact)
    examples = [("", example)]
    for changed in _pairwise(_choices(given, attributes)):
        names = {key: key if isinstance(key, str) else given.names[key] for key in changed}
        title = ", ".join(f"{names[key]}={value!r}" for key, value in changed.items())
        examples.append((title, given.with_values(changed).with_parameters(exact=exact)))
    for dtype in map(dtype_named, dtypes if isinstance(dtypes, list | tuple | set) else [dtypes]):
        examples.append((dtype.name, _cast(example, dtype)))
    return examples


def _choices(given: Arguments, attributes: Mapping[Key, Sequence[Any]]) -> dict[Key, Sequence[Any]]:
    """Return the values for each slot, and for each keyword that is left at its default."""
    declared, choices = signature_of(given.fn), {}
    takes_any = not declared or any(it.kind == it.VAR_KEYWORD for it in declared.values())
    if isinstance(attributes, Mapping):
        choices = {
            key: values
            for key, values in attributes.items()
            if isinstance(key, str) and key not in given.names and (takes_any or key in declared)
        }
        attributes = {key: values for key, values in attributes.items() if key not in choices}
    settings = [slot for slot in range(len(given.values)) if slot not in given.positions]
    found = by_slot(given, attributes, "attributes", settings, "argument that is not a tensor")
    for values in (*found.values(), *choices.values()):
        if not isinstance(values, list | tuple | range):
            raise UsageError(f"attributes needs a list of values for an argument, not {values!r}.")
    return {**found, **choices}  # type: ignore[dict-item]


def _pairwise(choices: Mapping[Key, Sequence[Any]]) -> list[dict[Key, Any]]:
    """Return each value alone, and then each pair of values, since a fault may need two."""
    singles = [{key: value} for key, values in choices.items() for value in values]
    pairs = [one | other for one, other in combinations(singles, 2) if one.keys() != other.keys()]
    if len(singles) + len(pairs) > _MOST_VARIATIONS:
        raise UsageError(
            f"These attributes, alone and in pairs, make {len(singles) + len(pairs)} sweeps. "
            f"Give fewer values, for at most {_MOST_VARIATIONS}, or split them over several checks."
        )
    return singles + pairs


def dtype_named(given: Any) -> DType:
    name = getattr(given, "__name__", None) or str(given).rpartition(".")[2]
    with suppress(TypeError):
        if category(dtype := np.dtype(getattr(ml_dtypes, name, name))) != "other":
            return dtype
    raise UsageError(f"{given!r} is no dtype. Give names such as 'float16' or 'int64'.")


def _cast(example: Arguments, dtype: DType) -> Arguments:
    """Cast the floats. Without floats, cast the integers, which are then not indices."""
    framework = example.framework
    arrays = [framework.to_numpy(tensor) for tensor in example.tensors]
    floats = any(is_inexact(array.dtype) for array in arrays)

    def cast(array: Array, tensor: Tensor) -> Tensor:
        if floats and not is_inexact(array.dtype):
            return tensor
        values = array.real if dtype.kind != "c" else array + 0.5j * np.flip(array)
        if floats and not is_inexact(dtype):
            values = np.ceil(np.abs(values) * 4) * (np.sign(values) if dtype.kind == "i" else 1)
        return framework.stand_in(np.array(values).astype(dtype), tensor, 0)

    with framework.double_precision():
        return example.with_tensors(list(map(cast, arrays, example.tensors)))

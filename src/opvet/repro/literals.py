"""Write numbers and arrays as Python source."""

import re
from typing import Any

import numpy as np

from opvet.compare.precision import Array
from opvet.frameworks.spelling import Spelling


def number_text(text: str) -> str:
    """Turn the `repr` of numbers into source."""
    text = re.sub(r"\b(nan|inf)j", r"complex(0, \1)", text)
    return re.sub(r"\b(nan|inf)\b", r"np.\1", text)


def as_plain(array: Array) -> Array:
    """Return the same values in one of NumPy's own dtypes."""
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)


def is_repetition(flat: Array) -> bool:
    """Tell whether one value is repeated throughout, bit for bit, too often to be worth listing."""
    return flat.size > 4 and flat.tobytes() == flat[:1].tobytes() * flat.size


def array_source(array: Array) -> str:
    """Return the source of an array. Types that NumPy lacks are written as float32."""
    values = as_plain(array)
    dtype, flat = f"dtype={values.dtype.name!r}", values.ravel()
    if not flat.size:
        return f"np.zeros({array.shape}, {dtype})"
    if is_repetition(flat):
        return f"np.full({array.shape}, {number_text(str(flat[0]))}, {dtype})"
    # Shrinking leaves long arrays that count from 1 to 7 over and over.
    if flat.size > 16 and np.resize(flat[:7], flat.size).tobytes() == flat.tobytes():
        return f"np.resize({array_source(flat[:7])}, {array.shape})"

    def nested(part: Any) -> str:
        return f"[{', '.join(map(nested, part))}]" if part.ndim else str(part[()])

    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    if flat.size > 16 and starts.size * 4 < flat.size:
        runs = f"np.array({number_text(nested(flat[starts]))}, {dtype})"
        return f"{runs}.repeat({np.diff([*starts, flat.size]).tolist()}).reshape({array.shape})"
    return f"np.array({number_text(nested(values))}, {dtype})"


def tensor_source(array: Array, spelling: Spelling, device: str = "cpu") -> str:
    return as_tensor(array_source(array), array, spelling, device)


def as_tensor(source: str, like: Array, spelling: Spelling, device: str) -> str:
    """Turn the source of a NumPy array into that of a tensor with the dtype of `like`."""
    text = spelling.from_numpy.format(source)
    if as_plain(like) is not like:
        text = spelling.cast.format(tensor=text, dtype=like.dtype.name)
    return on_device(text, device)


def on_device(text: str, device: str) -> str:
    return text if device == "cpu" else f"{text}.to({device!r})"

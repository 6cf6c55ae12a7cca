"""Convert PyTorch's tensors to NumPy arrays, and back."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

from opvet.compare.precision import Array, DType
from opvet.findings import UsageError
from opvet.frameworks.layout import (
    ALIGNMENT,
    element_strides,
    laid_out_like,
    placed,
    span,
    underlying,
)
from opvet.frameworks.protocol import Tensor

# Types that NumPy lacks cross over as integers of the same width.
_EXTENDED = {
    getattr(torch, name): np.dtype(getattr(ml_dtypes, name))
    for name in dir(ml_dtypes)
    if name.startswith(("bfloat", "float8")) and hasattr(torch, name)
}
_FROM_EXTENDED = {dtype: native for native, dtype in _EXTENDED.items()}
_BITS = {1: torch.int8, 2: torch.int16}


def native(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def is_plain(tensor: Tensor) -> bool:
    """Tell whether a tensor is described in full by its values and strides."""
    is_lazy = tensor.is_conj() or tensor.is_neg()
    return not (_has_own_class(tensor) or is_lazy or tensor.storage_offset() or _skew(tensor))


def to_numpy(tensor: Tensor) -> Array:
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise UsageError("Only dense tensors that hold values can be checked; try .to_dense().")
    if tensor.dtype == torch.complex32 or tensor.is_quantized:
        raise UsageError(f"{tensor.dtype} cannot be checked; convert it to a plain dtype.")
    if _dispatches(tensor):  # It may have no storage, so only its own operators can read it.
        values = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        values.copy_(tensor.detach())
        tensor = values
    if tensor.is_neg():
        raw = to_numpy(torch._neg_view(tensor.detach()))
        return laid_out_like(np.asarray(-raw), raw)
    if tensor.is_conj():
        raw = to_numpy(tensor.detach().conj())
        return laid_out_like(np.asarray(raw.conj()), raw)
    if not tensor.is_cpu and not tensor.is_contiguous():
        shape, steps = tensor.shape, tensor.stride()
        memory = tensor.detach().as_strided([span(shape, steps)], [1])
        tensor = memory.cpu().as_strided(shape, steps)
    extended = _EXTENDED.get(tensor.dtype)
    if extended is not None:
        tensor = tensor.detach().view(_BITS[extended.itemsize])
    array: Array = tensor.numpy(force=True)
    return array if extended is None else array.view(extended)


def from_numpy(array: Array, like: Tensor) -> Tensor:
    extended = _FROM_EXTENDED.get(array.dtype)
    if extended is not None:
        array = array.view(f"i{array.itemsize}")
    if like.is_cpu or array.flags.c_contiguous:
        tensor = torch.from_numpy(array)
        tensor = tensor if like.is_cpu else tensor.to(like.device)
    else:
        memory = torch.from_numpy(underlying(array)).to(like.device)
        tensor = memory.as_strided(array.shape, element_strides(array))
    return tensor if extended is None else tensor.view(extended)


def stand_in(array: Array, like: Tensor, offset: int) -> Tensor:
    if _dispatches(like):
        values = from_numpy(array, like)
        is_alike = (values.shape, values.dtype) == (like.shape, like.dtype)
        own = like.detach()
        own = own.clone() if is_alike else own.new_empty(values.shape, dtype=values.dtype)
        return own.copy_(values)
    # A lazy view holds other numbers in its memory than it shows.
    is_conj, is_neg = like.is_conj() and array.dtype.kind == "c", like.is_neg()
    if is_conj or is_neg:
        stored = array.conj() if is_conj else array
        array = laid_out_like(np.asarray(-stored if is_neg else stored), array)
    tensor = _in_storage(array, like, offset)
    tensor = tensor.conj() if is_conj else tensor
    tensor = torch._neg_view(tensor) if is_neg else tensor
    if _has_own_class(like):
        tensor = tensor.as_subclass(type(like))
    copy_attributes(like, tensor, lambda it: it.clone() if torch.is_tensor(it) else it)
    return tensor


def copy_attributes(
    source: Tensor, target: Tensor, own: Callable[[Any], Any] = lambda it: it
) -> None:
    """Copy a tensor's attributes. Kernels use them, as for a scale or a gradient buffer."""
    if vars(source) and not _dispatches(source):
        target.__dict__.update({name: own(value) for name, value in vars(source).items()})


def _in_storage(array: Array, like: Tensor, offset: int) -> Tensor:
    """Make a tensor at that offset, in a storage that is aligned as that of `like` is."""
    skew = _skew(like) // array.itemsize * array.itemsize
    if not (offset or skew) or not array.size:
        tensor = from_numpy(array, like)
        if tensor.data_ptr() % ALIGNMENT == 0 or not array.size:
            return tensor
        if array.flags.c_contiguous:
            return tensor.clone()
    steps = element_strides(array)
    memory, start = placed(array, steps, offset, skew)
    return from_numpy(memory, like).as_strided(array.shape, steps, start)


def _skew(tensor: Tensor) -> int:
    """Count the bytes by which a storage is misaligned, as one that NumPy has allocated may be."""
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize) % ALIGNMENT


def _has_own_class(tensor: Tensor) -> bool:
    return type(tensor) is not torch.Tensor and not issubclass(type(tensor), torch.nn.Parameter)


def _dispatches(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__

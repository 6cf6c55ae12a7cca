"""Run a PyTorch function in float64, its own casts included."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from opvet.compare.structure import leaves, map_leaves
from opvet.frameworks.patching import patch
from opvet.frameworks.protocol import InputTypes, Tensor
from opvet.frameworks.torch.dispatch import DispatchMode
from opvet.frameworks.torch.tensors import native

_WIDE = (torch.float64, torch.complex128)


@contextmanager
def widening(types: InputTypes) -> Iterator[None]:
    mode, own_norm = _Widening(types), torch.rms_norm
    # PyTorch takes this default from the dtype in which it accumulates.
    epsilon = torch.finfo(torch.promote_types(mode.usual, torch.float32)).eps

    def rms_norm(input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
        return own_norm(input, normalized_shape, weight, epsilon if eps is None else eps)

    with ExitStack() as undo:
        undo.callback(mode.narrow_constants)
        undo.callback(torch.set_default_dtype, mode.default)
        torch.set_default_dtype(torch.float64)
        patch(undo, torch, rms_norm=rms_norm)
        with mode:
            yield


class _Widening(DispatchMode):
    def __init__(self, types: InputTypes) -> None:
        super().__init__()
        self.usual, self.default = native(types.usual), torch.get_default_dtype()
        self._wider = dict.fromkeys([torch.float32, *map(native, types.halves)], torch.float64)
        self._wider[torch.complex64] = torch.complex128
        # These wide tensors do not depend on the inputs. Each has the dtype that it would have had.
        self._constants: dict[int, tuple[weakref.ref[Tensor], Any]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        asked, tensors = kwargs.get("dtype"), [it for _, it in leaves(args) if torch.is_tensor(it)]
        if torch.Tag.nondeterministic_seeded in op.tags and _takes_dtype(op):
            # The same seed gives other numbers in another dtype.
            kwargs["dtype"] = asked or self._drawn_type(op, tensors)
            return self._promoted(op(*args, **kwargs))
        if asked in self._wider:
            kwargs["dtype"] = self._wider[asked]
        result = op(*self._arguments(op, args, tensors), **kwargs)
        self._note(result, asked, tensors)
        return result

    def narrow_constants(self) -> None:
        """A table that the function has cached must not stay in float64 for its other callers."""
        for reference, dtype in self._constants.values():
            if (tensor := reference()) is not None:
                tensor.data = tensor.data.to(dtype)

    def _arguments(self, op: Any, args: Any, tensors: list[Tensor]) -> Any:
        if op is torch.ops.aten.nan_to_num.default:  # Its defaults are the dtype's limits.
            limits, given = torch.finfo(self.usual), [*args, None, None, None]
            ends = zip(given[2:4], (limits.max, limits.min), strict=True)
            return *given[:2], *(limit if end is None else end for end, limit in ends)
        if op is torch.ops.aten.view.dtype and args[0].dtype == torch.float64:
            by_size = {dtype.itemsize: dtype for dtype in self._wider if dtype.is_floating_point}
            return args[0].to(by_size.get(args[1].itemsize, torch.float64)), args[1]
        # A narrow constant that is out of opvet's reach would make a matrix product raise.
        is_mixed = len({tensor.dtype for tensor in tensors}) > 1
        return map_leaves(self._promoted, args) if is_mixed and not op._schema.is_mutable else args

    def _drawn_type(self, op: Any, tensors: list[Tensor]) -> Any:
        if tensors:
            return self.usual if tensors[0].dtype == torch.float64 else tensors[0].dtype
        return torch.int64 if op.__name__.startswith(("randint", "randperm")) else self.default

    def _note(self, result: Any, asked: Any, tensors: list[Tensor]) -> None:
        sources = [self._declared(tensor) for tensor in tensors if tensor.dtype in _WIDE]
        for _, tensor in leaves(result):
            if not (torch.is_tensor(tensor) and tensor.dtype in _WIDE):
                continue
            if None in sources:
                self._constants.pop(id(tensor), None)
            else:
                real = (asked or max(sources, key=_size, default=self.default)).to_real()
                dtype = torch.promote_types(real, torch.complex64) if tensor.is_complex() else real
                self._constants[id(tensor)] = weakref.ref(tensor), dtype

    def _declared(self, tensor: Tensor) -> Any:
        reference, dtype = self._constants.get(id(tensor), (None, None))
        return dtype if reference and reference() is tensor else None

    def _promoted(self, value: Any) -> Any:
        is_narrow = torch.is_tensor(value) and value.dtype in self._wider
        return value.to(self._wider[value.dtype]) if is_narrow else value


def _takes_dtype(op: Any) -> bool:
    return any(argument.name == "dtype" for argument in op._schema.arguments)


def _size(dtype: Any) -> int:
    return int(dtype.to_real().itemsize)

"""Modes that see each of PyTorch's own operators as it runs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opvet.compare.structure import leaves, map_leaves


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping would import it.


class Counting(_Mode):
    largest = 0
    """The most elements that any operator has given."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        sizes = [leaf.numel() for _, leaf in leaves(result) if torch.is_tensor(leaf)]
        if "attention" in op.__name__ and op.namespace == "aten":  # Its scores are not stored.
            sizes.append(args[0].shape[:-1].numel() * args[1].shape[-2])
        self.largest = max([self.largest, *sizes])
        return result


class _Widening(_Mode):
    def __init__(self, halves: Iterable[object]) -> None:
        super().__init__()
        self._wider = dict.fromkeys([torch.float32, *halves], torch.float64)
        self._wider[torch.complex64] = torch.complex128

    def __torch_dispatch__(self, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") in self._wider:
            kwargs["dtype"] = self._wider[kwargs["dtype"]]
        # A narrow constant that is out of opvet's reach would make a matrix product raise.
        dtypes = {argument.dtype for argument in args if torch.is_tensor(argument)}
        if len(dtypes) > 1 and not op._schema.is_mutable and dtypes & self._wider.keys():
            args = map_leaves(self._promoted, args)
        return op(*args, **kwargs)

    def _promoted(self, value: Any) -> Any:
        is_narrow = torch.is_tensor(value) and value.dtype in self._wider
        return value.to(self._wider[value.dtype]) if is_narrow else value


@contextmanager
def widening(halves: Iterable[object]) -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening(halves):
            yield
    finally:
        torch.set_default_dtype(default)

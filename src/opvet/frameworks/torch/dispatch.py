"""These modes see each of PyTorch's own operators as it runs."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opvet.compare.structure import leaves


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping would import it.


class Counting(DispatchMode):
    largest = 0
    """This is the largest number of elements that any operator has given."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        sizes = [leaf.numel() for _, leaf in leaves(result) if torch.is_tensor(leaf)]
        if op.namespace == "aten" and ("attention" in op.__name__ or "transformer" in op.__name__):
            keys = args[1] if torch.is_tensor(args[1]) else args[0]  # Its scores are not returned.
            sizes.append(args[0].shape[:-1].numel() * keys.shape[-2])
        self.largest = max([self.largest, *sizes])
        return result

"""Change PyTorch's tensors while a call runs."""

from typing import Any

import numpy as np
import torch

from opvet.compare.precision import Array
from opvet.frameworks import owner_of
from opvet.frameworks.interception import Taped
from opvet.frameworks.protocol import Tensor
from opvet.frameworks.torch.autograd import nodes_behind


class _TorchInterception(Taped):
    hooks_see_strides = True

    def overwrite(self, tensor: Tensor, array: Array) -> None:
        tensor.data.copy_(owner_of(tensor).from_numpy(np.array(array), tensor))

    def has_own_backward(self, output: Tensor) -> bool:
        written = torch.autograd.function.BackwardCFunction
        return any(isinstance(node, written) for node in nodes_behind([output]))

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def random_state(self) -> object:
        return torch.get_rng_state().numpy()

    def set_random_state(self, state: Any) -> None:
        torch.set_rng_state(torch.from_numpy(state))


INTERCEPTION = _TorchInterception()

"""Change Paddle's tensors while a call runs."""

import pickle
from typing import Any

import numpy as np
import paddle

from opvet.compare.precision import Array
from opvet.frameworks import owner_of
from opvet.frameworks.interception import Taped
from opvet.frameworks.paddle.autograd import nodes_behind
from opvet.frameworks.protocol import Tensor


class _PaddleInterception(Taped):
    def overwrite(self, tensor: Tensor, array: Array) -> None:
        source = owner_of(tensor).from_numpy(np.array(array, order="C"), tensor)
        tensor.get_tensor()._share_data_with(source.get_tensor())

    def has_own_backward(self, output: Tensor) -> bool:
        return any("PyLayer" in node.name() for node in nodes_behind([output]).values())

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def random_state(self) -> object:
        return pickle.dumps(paddle.get_rng_state("cpu"))

    def set_random_state(self, state: Any) -> None:
        paddle.set_rng_state(pickle.loads(state), "cpu")


INTERCEPTION = _PaddleInterception()

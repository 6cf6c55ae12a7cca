"""This replaces TensorFlow if it is not installed, since data scripts import it for one dtype."""

from types import SimpleNamespace

import ml_dtypes

bfloat16 = SimpleNamespace(as_numpy_dtype=ml_dtypes.bfloat16)


def __getattr__(name: str) -> object:
    raise AttributeError(f"This script needs tensorflow.{name}: pip install tensorflow")

"""Spell Paddle in source text."""

from collections.abc import Mapping
from typing import ClassVar

from opvet.frameworks.spelling import TapedSpelling


class _PaddleSpelling(TapedSpelling):
    package = "paddle"
    aliases: ClassVar[Mapping[str, str]] = {"paddle": "paddle", "F": "paddle.nn.functional"}
    homes = ("paddle", "paddle.nn.functional", "paddle.linalg", "paddle.fft", "paddle.nn")
    from_numpy = "paddle.to_tensor({})"
    cast = "{tensor}.astype({dtype!r})"
    conversion = "return paddle.to_tensor(value).astype(dtype)"
    view = "paddle.as_strided({memory}, {shape}, {steps}, {byte_start})"
    empty = "paddle.empty([{count}], {dtype!r})"
    compiled = "paddle.jit.to_static({}, full_graph=True)"
    parameter = "paddle.base.framework.EagerParamBase.from_tensor({})"
    module_class = "paddle.nn.Layer"
    # Its recurrent layers cannot be cast at all.
    module_cast = 'module if dtype == "float32" else module.astype(dtype)'
    seeding = "paddle.seed(0)"
    track, grad = "{}.stop_gradient = False", "paddle.grad"


SPELLING = _PaddleSpelling()

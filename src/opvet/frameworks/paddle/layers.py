"""Watch and replace the calls of Paddle's layers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import paddle

from opvet.frameworks.layers import Handler, Layer, Layers, Mode, shadow
from opvet.frameworks.protocol import Tensor


class _PaddleLayers(Layers):
    def named(self, model: Layer) -> Iterator[tuple[str, Layer]]:
        # A captured program does not call the layers inside it.
        captured = paddle.jit.dy2static.program_translator.StaticFunction
        closed: list[str] = []
        for path, layer in model.named_sublayers(include_self=True):
            if path and not path.startswith(tuple(closed)):
                yield path, layer
            if isinstance(layer.forward, captured):
                closed.append(path and f"{path}.")

    def intercept(self, undo: ExitStack, layer: Layer, handler: Handler) -> None:
        own = layer._dygraph_call_func
        shadow(undo, layer, "_dygraph_call_func", lambda *args, **named: handler(own, args, named))
        # Only a layer that has a hook is called through that method.
        undo.callback(layer.register_forward_pre_hook(lambda *_: None).remove)

    def device(self, tensor: Tensor) -> str:
        return str(tensor.place)

    def mode(self, like: Tensor) -> Mode:
        tracer, autocast = paddle.base.framework._dygraph_tracer(), None
        if (level := tracer._amp_level.name) != "O0":
            white, black = tracer._get_amp_op_list()
            autocast = set(white), set(black), level, tracer._amp_dtype
        return Mode(paddle.is_grad_enabled(), autocast)

    @contextmanager
    def in_mode(self, mode: Mode) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(paddle.set_grad_enabled(mode.gradients))
            if mode.autocast:
                stack.enter_context(paddle.amp.auto_cast(True, *mode.autocast))
            yield

    def random_state(self, likes: Sequence[Tensor]) -> Callable[[], None]:
        states: dict[str, Any] = {
            device: paddle.get_rng_state(device) for device in {"cpu", paddle.get_device()}
        }

        def restore() -> None:
            for device, state in states.items():
                paddle.set_rng_state(state, device)

        return restore


LAYERS = _PaddleLayers()

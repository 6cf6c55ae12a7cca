"""Watch and replace the calls of PyTorch's modules."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from opvet.frameworks.layers import Handler, Layer, Layers, Mode, NotedOperator, shadow
from opvet.frameworks.patching import patch
from opvet.frameworks.protocol import Tensor

# A compiled module keeps the original under this name.
ORIGINAL = "_orig_mod"


class _TorchLayers(Layers):
    def named(self, model: Layer) -> Iterator[tuple[str, Layer]]:
        for path, layer in model.named_modules():
            steps = path.split(".")
            if path and steps[-1] != ORIGINAL:
                yield ".".join(step for step in steps if step != ORIGINAL), layer

    def intercept(self, undo: ExitStack, layer: Layer, handler: Handler) -> None:
        # `Module.compile` takes over a module's calls through this attribute too.
        own = layer._compiled_call_impl or layer._call_impl

        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return own(*args, **kwargs)
            return handler(own, args, kwargs)

        shadow(undo, layer, "_compiled_call_impl", call)

    def device(self, tensor: Tensor) -> str:
        return str(tensor.device)

    def mode(self, like: Tensor) -> Mode:
        device, autocast = like.device.type, None
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            autocast = device, torch.get_autocast_dtype(device)
        return Mode(torch.is_grad_enabled(), autocast)

    @contextmanager
    def in_mode(self, mode: Mode) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(mode.gradients))
            if mode.autocast:
                stack.enter_context(torch.autocast(*mode.autocast, cache_enabled=False))
            yield

    def random_state(self, likes: Sequence[Tensor]) -> Callable[[], None]:
        setters = [partial(torch.set_rng_state, torch.get_rng_state())]
        for device in {like.device for like in likes if not like.is_cpu}:
            module = torch.get_device_module(device)
            setters.append(partial(module.set_rng_state, module.get_rng_state(device), device))

        def restore() -> None:
            for setter in setters:
                setter()

        return restore

    def compiler_of(self, layer: Layer) -> Callable[[Layer], Layer] | None:
        compiler: Callable[[Layer], Layer] = vars(layer).get("dynamo_ctx") or torch.compile
        calls = layer.forward, layer._compiled_call_impl
        return compiler if any(hasattr(it, "_torchdynamo_orig_callable") for it in calls) else None

    @contextmanager
    def noting_operators(
        self, note: Callable[[NotedOperator, Sequence[Any], dict[str, Any]], Any]
    ) -> Iterator[None]:
        is_inside = False

        def outermost(operator: NotedOperator, run: Any, args: Any, kwargs: Any) -> Any:
            nonlocal is_inside
            if is_inside:
                return run(*args, **kwargs)
            is_inside = True
            try:
                return note(operator, args, kwargs)
            finally:
                is_inside = False

        class Noting(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, op: Any, _: Any, args: Any = (), named: Any = None) -> Any:
                is_custom = type(op).__module__ == "torch._ops" and not str(op).startswith("aten.")
                name = str(op) if is_custom else getattr(op, "__name__", str(op))
                return outermost(NotedOperator(name, op, is_custom), op, args, named or {})

        # `Function.apply` passes each call on to this class, even if it was bound long ago.
        base = torch.autograd.function._SingleLevelFunction

        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            operator = NotedOperator(function.__name__, function.apply, True)
            inherited: Any = super(base, function)
            return outermost(operator, inherited.apply, args, kwargs)

        with ExitStack() as undo, Noting():
            patch(undo, base, apply=classmethod(apply))
            yield


LAYERS = _TorchLayers()

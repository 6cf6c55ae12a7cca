"""Spell PyTorch in source text."""

import sys
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter
from keyword import iskeyword
from typing import Any, ClassVar

from opvet.frameworks.protocol import Tensor
from opvet.frameworks.spelling import TapedSpelling


class _TorchSpelling(TapedSpelling):
    package = "torch"
    aliases: ClassVar[Mapping[str, str]] = {"torch": "torch", "F": "torch.nn.functional"}
    homes = (
        "torch",
        "torch.nn.functional",
        "torch.special",
        "torch.linalg",
        "torch.fft",
        "torch.nn",
    )
    from_numpy = "torch.from_numpy({})"
    cast = "{tensor}.to(torch.{dtype})"
    conversion = "return torch.tensor(value, dtype=getattr(torch, dtype))"
    view = "torch.as_strided({memory}, {shape}, {steps}, {start})"
    empty = "torch.empty({count}, dtype=torch.{dtype})"
    compiled = "torch.compile({})"
    parameter, module_class = "torch.nn.Parameter({})", "torch.nn.Module"
    module_cast, seeding = "module.to(getattr(torch, dtype))", "torch.manual_seed(0)"
    track, grad = "{}.requires_grad_()", "torch.autograd.grad"

    def device_of(self, tensor: Tensor) -> str:
        return str(tensor.device)

    def dressed(self, text: str, like: Tensor, spelt: Callable[[object], str]) -> str:
        torch = sys.modules["torch"]
        text = f"{text}.conj().resolve_conj().conj()" if like.is_conj() else text
        text = f"(-{text})._neg_view()" if like.is_neg() else text
        is_plain = type(like) is torch.Tensor or isinstance(like, torch.nn.Parameter)
        return text if is_plain else f"{text}.as_subclass({spelt(type(like))})"

    def overloads(self, function: Callable[..., Any], name: str) -> Iterator[list[Parameter]]:
        """PyTorch's built-in functions have no signatures, but their ATen operators do."""
        operators = sys.modules["torch"].ops.aten
        packet = function if hasattr(function, "overloads") else getattr(operators, name, None)
        for overload in packet.overloads() if packet else ():
            arguments = getattr(packet, overload)._schema.arguments
            if any("Tensor" in str(it.type) for it in arguments) and not arguments[-1].is_out:
                yield list(map(_parameter, arguments))


def _parameter(argument: Any) -> Parameter:
    name = "x" if argument.name == "self" else argument.name
    return Parameter(
        f"{name}_" if iskeyword(name) else name,
        Parameter.POSITIONAL_OR_KEYWORD,
        default=argument.default_value if argument.has_default_value() else Parameter.empty,
        annotation=str(argument.type),
    )


SPELLING = _TorchSpelling()

"""Run PyTorch's reverse and forward modes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from opvet.frameworks.protocol import Function, Linearization, Tensor
from opvet.frameworks.torch.tensors import copy_attributes, is_plain


@contextmanager
def recording() -> Iterator[None]:
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        yield


class _Alias(torch.autograd.Function):  # type: ignore[misc]
    """This gives a leaf's memory as a tensor that an in-place operator may write to."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        return leaf.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def tracked(tensor: Tensor) -> Tensor:
    tensor.requires_grad_()
    if not torch.is_grad_enabled():
        return tensor
    is_cloned_whole = tensor.is_contiguous() and is_plain(tensor)
    writable = tensor.clone() if is_cloned_whole else _Alias.apply(tensor)
    copy_attributes(tensor, writable)
    return writable


def nodes_behind(outputs: Iterable[Tensor]) -> set[Any]:
    pending, seen = [output.grad_fn for output in outputs], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return seen


def _leaves(nodes: Iterable[Any]) -> list[Tensor]:
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]


def vjp(function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]) -> Linearization:
    nested = any(tensor.requires_grad for tensor in tensors)
    sources = [tensors[index] for index in wrt]
    outputs = function([tracked(it) if at in wrt else it for at, it in enumerate(tensors)])
    nodes = nodes_behind(outputs.values())
    # A reentrant checkpoint runs a backward pass of its own, and refuses to do so under `grad`.
    is_reentrant = any("Checkpoint" in type(node).__name__ for node in nodes)
    others = _leaves(nodes) if is_reentrant else []

    def pull(cotangents: dict[str, Tensor], keep: bool) -> Sequence[Tensor | None]:
        ends, seeds = [outputs[name] for name in cotangents], list(cotangents.values())
        if nested:
            found = torch.autograd.grad(ends, sources, seeds, create_graph=True, allow_unused=True)
            return [grad if grad is None else grad.to_dense() for grad in found]
        with _fresh_grads([*sources, *others]):
            if is_reentrant:
                torch.autograd.backward(ends, seeds, keep)
                found = [None] * len(sources)
            else:
                found = torch.autograd.grad(ends, sources, seeds, keep, allow_unused=True)
            return [_sum(grad, source.grad) for grad, source in zip(found, sources, strict=True)]

    names = [name for name, output in outputs.items() if output.requires_grad]
    return Linearization(
        outputs,
        names,
        partial(pull, keep=False),
        pull_keeping=partial(pull, keep=True),
        parameters=lambda: [it for it in _leaves(nodes) if isinstance(it, torch.nn.Parameter)],
        reentrant=is_reentrant,
    )


@contextmanager
def _fresh_grads(leaves: list[Tensor]) -> Iterator[None]:
    """Let a backward pass fill `.grad`, and put back what was there."""
    before = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    try:
        yield
    finally:
        for leaf, grad in zip(leaves, before, strict=True):
            leaf.grad = grad


def _sum(returned: Tensor | None, accumulated: Tensor | None) -> Tensor | None:
    """Add the share of a gradient that an inner backward pass has left in `.grad`."""
    shares = [grad.to_dense() for grad in (returned, accumulated) if grad is not None]
    return sum(shares[1:], shares[0]) if shares else None


def jvp(
    function: Function, tensors: Sequence[Tensor], index: int, tangent: Tensor
) -> dict[str, Tensor] | None:
    arguments = list(tensors)
    with forward_ad.dual_level():
        arguments[index] = forward_ad.make_dual(tensors[index], tangent)
        try:
            outputs = function(arguments)
        except NotImplementedError:
            return None
        tangents = {name: forward_ad.unpack_dual(out).tangent for name, out in outputs.items()}
    found = {name: tangent for name, tangent in tangents.items() if tangent is not None}
    # Operators without a rule, compiled ones for example, may drop every tangent silently.
    return found or None


@contextmanager
def noting_constants(note: Callable[[Tensor], None]) -> Iterator[None]:
    def keep(tensor: Tensor) -> Tensor:
        if not tensor.requires_grad and tensor.layout == torch.strided:
            note(tensor)
        return tensor.detach()

    class Declared(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, op: Any, _: Any, args: Any = (), named: Any = None) -> Any:
            result = op(*args, **(named or {}))
            tensors = [*filter(torch.is_tensor, result)] if isinstance(result, tuple) else []
            if any(tensor.requires_grad for tensor in tensors):
                for tensor in tensors:
                    keep(tensor)
            return result

    with Declared(), torch.autograd.graph.saved_tensors_hooks(keep, lambda kept: kept):
        yield

"""Run Paddle's reverse mode."""

import gc
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import paddle

from opvet.frameworks.paddle.omissions import frozen_inputs, require_survival, unused_results
from opvet.frameworks.protocol import Function, Linearization, Tensor

# These are the parameters seen so far, by the address of their node in the graph.
_PARAMETERS: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def tracked(tensor: Tensor) -> Tensor:
    """Track a tensor, and return a copy in its layout, since in-place operators refuse a leaf."""
    tensor.stop_gradient = False
    if not paddle.is_grad_enabled():
        return tensor
    if tensor.is_contiguous():
        if not (offset := tensor.offset // tensor.itemsize) or not tensor.size:
            return tensor.clone()
        before = paddle.zeros([offset], tensor.dtype).to(tensor.place)
        return paddle.concat([before, tensor.flatten()])[offset:].reshape(tensor.shape)
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.strides[axis])
    if tensor.offset or not tensor.transpose(order).is_contiguous():
        return tensor.transpose(list(range(tensor.ndim)))  # Only a view keeps gaps.
    return tensor.transpose(order).clone().transpose(np.argsort(order).tolist())


def vjp(function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]) -> Linearization:
    nested = not all(tensor.stop_gradient for tensor in tensors)
    sources = [tensors[index] for index in wrt]
    arguments = [tracked(it) if at in wrt else it for at, it in enumerate(tensors)]
    outputs = function(arguments)
    # The backward of a copy raises if a kernel gives it no gradient, so passes end before it.
    returned = set(map(id, outputs.values()))
    targets = [
        tensors[at]
        if id(arguments[at]) in returned or arguments[at].inplace_version
        else arguments[at]
        for at in wrt
    ]
    names = [
        name
        for name, output in outputs.items()
        if not output.stop_gradient and (output.is_floating_point() or output.is_complex())
    ]
    nodes = nodes_behind(outputs[name] for name in names)

    def pull(cotangents: dict[str, Tensor], keep: bool) -> Sequence[Tensor | None]:
        # Paddle refuses one tensor listed twice, so its cotangents are added up here.
        seeds: dict[int, tuple[Tensor, Tensor]] = {}
        for name, seed in cotangents.items():
            end = outputs[name]
            seeds[id(end)] = end, (seed + seeds[id(end)][1] if id(end) in seeds else seed)
        ends, summed = map(list, zip(*seeds.values(), strict=True))
        unused = [outputs[name] for name in names if name not in cotangents]
        reached = nodes_behind(ends) if unused else nodes
        if nested:
            backward = partial(paddle.grad, ends, sources, summed, create_graph=True)
        else:
            # Unless the gradients of parameters that the function holds itself are asked for too,
            # `paddle.grad` raises in recurrent layers and in a `PyLayer`.
            wanted = [*targets, *_parameters_among(reached, sources)]
            backward = partial(paddle.grad, ends, wanted, summed, retain_graph=keep)
        backward = partial(backward, allow_unused=True)
        if all(end.place.is_cpu_place() for end in ends):  # A fork cannot use an accelerator.
            require_survival(backward, frozen_inputs(reached.values()) | unused_results(unused))
        return list(backward() if nested else map(_with_accumulated, backward(), sources))

    return Linearization(
        outputs,
        names,
        partial(pull, keep=False),
        pull_keeping=partial(pull, keep=True),
        parameters=partial(_parameters_among, nodes, sources),
        reentrant=any("Recompute" in node.name() for node in nodes.values()),
    )


def _with_accumulated(returned: Tensor | None, source: Tensor) -> Tensor | None:
    """Add the share that an inner backward pass, as in `recompute`, has left in `.grad`."""
    if source.grad is None:
        return returned
    accumulated = source.grad.clone()
    source.clear_gradient(False)
    return accumulated if returned is None else returned + accumulated


def nodes_behind(outputs: Iterable[Tensor]) -> dict[int, Any]:
    """Return the nodes in the outputs' graph, by their addresses."""
    pending, nodes = [output.grad_fn for output in outputs], {}
    while pending:
        if (node := pending.pop()) and node.node_ptr() not in nodes:
            nodes[node.node_ptr()] = node
            pending += node.next_functions
    return nodes


def _parameters_among(nodes: dict[int, Any], sources: Iterable[Tensor]) -> list[Tensor]:
    leaves = {address for address, node in nodes.items() if node.name() == "GradNodeAccumulation"}
    leaves -= {source.grad_fn.node_ptr() for source in sources}
    if leaves.difference(_PARAMETERS):  # Paddle offers no way from a node to its tensor.
        kind = paddle.base.framework.EagerParamBase
        for found in gc.get_referrers(kind):
            if type(found) is kind and not found.stop_gradient:
                _PARAMETERS[found.grad_fn.node_ptr()] = found
    return [_PARAMETERS[leaf] for leaf in sorted(leaves) if leaf in _PARAMETERS]

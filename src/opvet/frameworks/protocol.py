"""Define what opvet needs from a framework. docs/reference/frameworks.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opvet.compare.precision import Array, DType, compute_precision, is_inexact, precision
from opvet.compare.structure import Opened
from opvet.findings import UsageError

Tensor: TypeAlias = Any
Function: TypeAlias = Callable[[Sequence[Tensor]], dict[str, Tensor]]
"""This is an operator without its nesting. It takes a list of tensors and returns them by name."""
Program: TypeAlias = Callable[[list[Any]], Any]
Pull: TypeAlias = Callable[[dict[str, Tensor]], Sequence[Tensor | None]]


@dataclass(frozen=True)
class Linearization:
    """A linearization is one forward pass, together with the means to run it backward."""

    outputs: dict[str, Tensor]
    tracked: Collection[str]
    """These are the outputs that carry a gradient."""
    pull: Pull
    """It maps cotangents of the tracked outputs to gradients of the chosen inputs.

    None stands for zero. A complex number counts as a pair of real numbers on both sides.
    """
    reusable: bool = False
    """If this is set, `pull` may be called twice. Otherwise it may destroy what was saved."""
    pull_keeping: Pull | None = None
    """It works like `pull`, but asks the framework to keep the graph for another pass."""
    parameters: Callable[[], list[Tensor]] = list
    """It finds the parameters in the graph. Stand-ins for parameters are not among them."""
    reentrant: bool = False
    """This is set if the graph has a checkpoint that runs a backward pass of its own."""
    rerun: Callable[[Mapping[int, Array]], dict[str, Tensor]] | None = None
    """It computes the outputs quickly, with other values for some of the chosen inputs.

    Give it only for a function that was seen to repeat its outputs, with and without gradients.
    """


@dataclass(frozen=True)
class InputTypes:
    """These are the dtypes of an operator's inputs, which its reference gets as float64."""

    dtypes: Sequence[DType]

    @property
    def halves(self) -> list[DType]:
        """Return the 16-bit input types. A cast to one of them is taken to mean `x.dtype`."""
        return [it for it in self.dtypes if is_inexact(it) and precision(it).bits == 16]

    @property
    def usual(self) -> DType:
        floats = [it for it in self.dtypes if is_inexact(it)]
        return compute_precision(floats or [np.dtype(np.float32)]).real


@dataclass(frozen=True)
class Stored:
    """This is a parameter or a buffer of a module, as a checkpoint would hold it."""

    name: str
    """The name follows PyTorch's conventions, so that modules of two frameworks can be matched."""
    tensor: Tensor
    transposed: bool = False
    """This is set if the tensor is the transpose of what PyTorch would store."""


class Framework(ABC):
    name: str
    has_strides = True
    mutable = True
    """This says whether an operator can write to its inputs."""
    compiles = False
    """This says whether even an eager operator is compiled anew for each shape."""
    reports_unused = False
    """This says whether `pull` gives None, and not zeros, for an input that it never reaches."""
    finfo_owner: Any = None
    """This module has `finfo`, if that would tell a reference in float64 the wrong limits."""

    @abstractmethod
    def owns(self, value: object) -> bool:
        """Tell whether `value` is one of this framework's tensors."""

    @abstractmethod
    def to_numpy(self, tensor: Tensor) -> Array:
        """Return the values with their dtype and strides. The array may share the memory."""

    @abstractmethod
    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        """Make a tensor on the device of `like`, with the array's strides.

        It may keep the array.
        """

    def opened(self, value: object) -> Opened | None:
        """Return what a container holds, if only this framework can open its class."""
        return None

    def offset(self, tensor: Tensor) -> int:
        """Count the elements of a tensor's storage that lie before its first."""
        return 0

    def stand_in(self, array: Array, like: Tensor, offset: int) -> Tensor:
        """Make a tensor at a storage offset, which an operator cannot tell from `like`.

        It has what an array cannot express: the alignment, the class, a lazy conjugation or a weak
        type.
        """
        return self.from_numpy(array, like)

    def copied(self, tensor: Tensor, dtype: DType | None = None) -> Tensor:
        """Return a copy outside the tensor's graph, in another dtype if one is given."""
        array = self.to_numpy(tensor)
        return self.from_numpy(array.astype(dtype or array.dtype), tensor)

    def is_tracked(self, tensor: Tensor) -> bool:
        """Tell whether operators record a graph for this tensor by themselves."""
        return False

    def tracked(self, tensor: Tensor) -> Tensor:
        """Start recording a graph for a tensor. An operator may overwrite the result."""
        return tensor

    def blank(self) -> Tensor:
        """Return any tensor on the host, to be passed as `like`."""
        raise UsageError(f"A reference in {self.name} can only check an operator in {self.name}.")

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        """Tell whether a tensor is on an accelerator, where TF32 and atomic sums are usual."""
        return False

    def gpu_of(self, tensor: Tensor) -> int | None:
        """Return the number of the tensor's GPU, if DLPack can share the tensor with CuPy."""
        return None

    def gpu_allocator(self) -> tuple[Callable[[int, int], int], Callable[[int, int], None]] | None:
        """Return the framework's functions that allocate and free GPU memory, if it has such.

        The first takes a size and a GPU, and the second takes an address and a GPU.
        """
        return None

    def to_dlpack(self, tensor: Tensor) -> object:
        """Return the tensor as an object that has `__dlpack__`."""
        return tensor

    def from_dlpack(self, array: object) -> Tensor:
        raise NotImplementedError

    def isolated(self, tensors: Sequence[Tensor]) -> AbstractContextManager[object]:
        """Apply the settings for checking `tensors`. Restore them and the random state on exit."""
        return nullcontext()

    def configurations(self) -> Generator[str, None, None]:
        """Put each way of tuning the kernels in force in turn, and yield its title."""
        yield ""

    def recording(self) -> AbstractContextManager[object]:
        """Return a context in which gradients are on, whatever the caller has set."""
        return nullcontext()

    def widening(self, types: InputTypes) -> AbstractContextManager[object]:
        """Return a context in which float32 and the inputs' half types mean float64."""
        return self.double_precision()

    def widened(self, function: Callable[..., Any], types: InputTypes) -> Any:
        """Prepare a function for `widening`, where a context alone cannot change its casts."""
        return function

    def double_precision(self) -> AbstractContextManager[object]:
        """Return a context in which 64-bit types stay 64 bits wide."""
        return nullcontext()

    def can_fork(self, tensors: Sequence[Tensor]) -> bool:
        """Tell whether operators on such tensors still run in a fork of this process."""
        return False

    def allocated(self, array: Array, like: Tensor) -> Tensor:
        """Make a tensor in memory from the allocator that serves operators' results."""
        return self.from_numpy(array.copy(), like)

    def compiled(self, function: Program, *, any_values: bool = False) -> Program:
        """Compile a function with the framework's compiler, for one set of shapes and dtypes.

        With `any_values`, the numbers that it is given may change from call to call.
        """
        raise UsageError(f"{self.name} has no compiler. Leave compiled= out.")

    def without_gradients(self) -> AbstractContextManager[object]:
        """Return a context in which operators take their inference paths."""
        return nullcontext()

    def autocast(self, like: Tensor) -> AbstractContextManager[object]:
        """Return a context in which operators on the device of `like` may compute in bfloat16."""
        raise UsageError(f"{self.name} has no autocast. Leave autocast= out.")

    def vmap(self, function: Function, axes: Sequence[int | None]) -> Function | None:
        """Map a function over those axes of its inputs, and stack its results along axis 0."""
        return None

    def keeps_arrays(self, like: Tensor) -> bool:
        """Tell whether `from_numpy` copies nothing, so that gaps between elements cost nothing."""
        return False

    def longest_backward(self, outputs: Iterable[Tensor]) -> int | None:
        """Return a limit for a sweep's axes, if the backward takes more than linear time."""
        return None

    def fused(self, function: Function, usual: Sequence[Tensor]) -> Function:
        """Make a function quick to start at other shapes and dtypes than those of `usual`."""
        return function

    def run_quickly(self, check: "Callable[[Framework], None]") -> None:
        """Run a gradient check with this adapter, unless it passes with a quicker one."""
        __tracebackhide__ = True
        check(self)

    def uncompiled(self) -> AbstractContextManager[object]:
        """Return a context in which functions that the user has compiled run as plain Python."""
        return nullcontext()

    def peak_bytes(self, function: Function, tensors: Sequence[Tensor]) -> int:
        """Estimate the bytes of a call's largest tensor in float64. Return 0 if that is unknown."""
        return 0

    def parameters(self, module: object) -> dict[str, Tensor]:
        """Return the trainable parameters of a module, by name. Any other value has none."""
        return {}

    def is_module(self, value: object) -> bool:
        return bool(self.parameters(value))

    def is_parameter(self, tensor: Tensor) -> bool:
        """Tell whether a tensor is a trainable parameter."""
        return False

    def buffers(self, module: Any) -> Iterable[Tensor]:
        """Return a module's buffers and frozen parameters."""
        return []

    def checkpoint(self, module: Any) -> Iterable[Stored]:
        return [Stored(name, tensor) for name, tensor in self.parameters(module).items()]

    def refuses_frozen(self, error: Exception) -> bool:
        """Tell whether an error is the framework's own refusal to leave out some gradients."""
        return False

    def layers(self, module: Any) -> Iterable[object]:
        """Return the module and those inside it, whose attributes may be replaced for a call."""
        return [module]

    def exact_gradient_settings(self, layer: object) -> dict[str, object]:
        """Return the attributes under which a stock layer's gradient is its true derivative."""
        return {}

    def noting_constants(self, note: Callable[[Tensor], None]) -> AbstractContextManager[object]:
        """Return a context in which `note` sees the tensors that are meant to have no gradient.

        Those are the ones that are saved for a backward pass, and the ones that an operator returns
        beside tracked ones.
        """
        return nullcontext()

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        """Run `function`, tracking `tensors[i]` for i in `wrt`. Calls may be nested."""
        raise UsageError(
            f"{self.name} has no gradients to check. Pass PyTorch, Paddle or JAX tensors, or "
            "give the function its backward with opvet.native.with_backward."
        )

    def jvp(
        self, function: Function, tensors: Sequence[Tensor], index: int, tangent: Tensor
    ) -> dict[str, Tensor] | None:
        """Return the outputs' tangents, or None if there is no forward mode.

        An output that is left out has a tangent of zero.
        """
        return None

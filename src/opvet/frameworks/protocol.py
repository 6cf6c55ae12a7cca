"""What opvet needs from a framework. docs/reference/frameworks.md shows how to add one."""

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
"""An operator with its nesting removed: tensors in, tensors by name out."""
Program: TypeAlias = Callable[[list[Any]], Any]
Pull: TypeAlias = Callable[[dict[str, Tensor]], Sequence[Tensor | None]]


@dataclass(frozen=True)
class Linearization:
    """One forward pass, with the means to run it backward."""

    outputs: dict[str, Tensor]
    tracked: Collection[str]
    """The outputs that carry a gradient."""
    pull: Pull
    """From cotangents of the tracked outputs to gradients of the chosen inputs; None is zero.
    A complex number counts as a pair of real ones, in cotangents and gradients alike."""
    reusable: bool = False
    """Whether `pull` may be called twice. A backward kernel may destroy what it saved."""
    pull_keeping: Pull | None = None
    """Like `pull`, but asking the framework to keep the graph for another pass."""
    parameters: Callable[[], list[Tensor]] = list
    """Finds the parameters in the graph. Stand-ins for parameters are not among them."""
    reentrant: bool = False
    """Whether the graph has a checkpoint that runs a backward pass of its own."""
    rerun: Callable[[Mapping[int, Array]], dict[str, Tensor]] | None = None
    """A quicker way to the same outputs, with other values for some of the chosen inputs."""


@dataclass(frozen=True)
class InputTypes:
    """The dtypes of an operator's inputs, for which a reference in float64 stands in."""

    dtypes: Sequence[DType]

    @property
    def halves(self) -> list[DType]:
        """A cast to one of these stands for `x.dtype`. A cast to any other narrow type is meant."""
        return [it for it in self.dtypes if is_inexact(it) and precision(it).bits == 16]

    @property
    def usual(self) -> DType:
        floats = [it for it in self.dtypes if is_inexact(it)]
        return compute_precision(floats or [np.dtype(np.float32)]).real


@dataclass(frozen=True)
class Stored:
    """A parameter or buffer of a module, as a checkpoint would hold it."""

    name: str
    """Its name by PyTorch's conventions, so that modules of two frameworks can be matched."""
    tensor: Tensor
    transposed: bool = False
    """Whether it is the transpose of what those conventions store."""


class Framework(ABC):
    name: str
    has_strides = True
    mutable = True
    """Whether an operator can write to its inputs."""
    compiles = False
    """Whether even an eager operator is compiled anew for each shape."""
    reports_unused = False
    """Whether `pull` gives None, and not zeros, for each input that the backward never reaches."""
    finfo_owner: Any = None
    """The module with `finfo`, if that would tell a reference in float64 the wrong limits."""

    @abstractmethod
    def owns(self, value: object) -> bool:
        """Whether `value` is one of this framework's tensors."""

    @abstractmethod
    def to_numpy(self, tensor: Tensor) -> Array:
        """The values with their dtype and strides. It may share the tensor's memory."""

    @abstractmethod
    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        """A tensor on the device of `like`, with the array's strides. It may keep the array."""

    def opened(self, value: object) -> Opened | None:
        """What a container holds, if its class is one that only this framework can open."""
        return None

    def offset(self, tensor: Tensor) -> int:
        """How many elements of its storage lie before a tensor's first."""
        return 0

    def stand_in(self, array: Array, like: Tensor, offset: int) -> Tensor:
        """Like `from_numpy`, at a storage offset, and with all else of `like` that an array cannot
        express: its alignment, its class, a lazy conjugation or a weak type."""
        return self.from_numpy(array, like)

    def copied(self, tensor: Tensor, dtype: DType | None = None) -> Tensor:
        """A copy outside the tensor's graph, perhaps in another dtype."""
        array = self.to_numpy(tensor)
        return self.from_numpy(array.astype(dtype or array.dtype), tensor)

    def is_tracked(self, tensor: Tensor) -> bool:
        """Whether operators record a graph for this tensor by themselves."""
        return False

    def tracked(self, tensor: Tensor) -> Tensor:
        """Start recording a graph for a tensor. An operator may overwrite the result."""
        return tensor

    def blank(self) -> Tensor:
        """Any tensor on the host, to be passed as `like`."""
        raise UsageError(f"A reference in {self.name} can only check an operator in {self.name}.")

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        """On an accelerator, TF32 products and atomic sums are usual, and are allowed for."""
        return False

    def gpu_of(self, tensor: Tensor) -> int | None:
        """The number of the tensor's GPU, if DLPack can share it with CuPy."""
        return None

    def gpu_allocator(self) -> tuple[Callable[[int, int], int], Callable[[int, int], None]] | None:
        """Functions from size and GPU to an address, and that free an address on a GPU."""
        return None

    def to_dlpack(self, tensor: Tensor) -> object:
        """Return the tensor as an object that has `__dlpack__`."""
        return tensor

    def from_dlpack(self, array: object) -> Tensor:
        raise NotImplementedError

    def isolated(self, tensors: Sequence[Tensor]) -> AbstractContextManager[object]:
        """Settings fit for checking `tensors`. On exit they and the random state are restored."""
        return nullcontext()

    def configurations(self) -> Generator[str, None, None]:
        """Put each way of tuning the kernels in force in turn, and yield its title."""
        yield ""

    def recording(self) -> AbstractContextManager[object]:
        """A context in which gradients are on, whatever the caller has set."""
        return nullcontext()

    def widening(self, types: InputTypes) -> AbstractContextManager[object]:
        """A context in which float32 means float64, and so do the inputs' half types."""
        return self.double_precision()

    def widened(self, function: Callable[..., Any], types: InputTypes) -> Any:
        """`function` for use inside `widening`, if a context alone cannot change its casts."""
        return function

    def double_precision(self) -> AbstractContextManager[object]:
        """A context in which 64-bit types stay 64 bits wide."""
        return nullcontext()

    def can_fork(self, tensors: Sequence[Tensor]) -> bool:
        """Whether operators on such tensors still run in a fork of this process."""
        return False

    def allocated(self, array: Array, like: Tensor) -> Tensor:
        """Like `from_numpy`, in memory from the allocator that serves operators' results."""
        return self.from_numpy(array.copy(), like)

    def compiled(self, function: Program, *, any_values: bool = False) -> Program:
        """`function` under the framework's compiler, for one set of shapes and dtypes.

        With `any_values`, the numbers that it is given may change from call to call.
        """
        raise UsageError(f"{self.name} has no compiler. Leave compiled= out.")

    def without_gradients(self) -> AbstractContextManager[object]:
        """A context in which operators take their inference paths."""
        return nullcontext()

    def autocast(self, like: Tensor) -> AbstractContextManager[object]:
        """A context in which operators on the device of `like` may compute in bfloat16."""
        raise UsageError(f"{self.name} has no autocast. Leave autocast= out.")

    def vmap(self, function: Function, axes: Sequence[int | None]) -> Function | None:
        """`function` mapped over those axes of its inputs. Results are stacked along axis 0."""
        return None

    def keeps_arrays(self, like: Tensor) -> bool:
        """Whether `from_numpy` copies nothing, so that the gaps between elements cost no memory."""
        return False

    def longest_backward(self, outputs: Iterable[Tensor]) -> int | None:
        """A limit for the axes of a sweep, if the outputs' backward takes more than linear time."""
        return None

    def fused(self, function: Function, usual: Sequence[Tensor]) -> Function:
        """`function`, made quick to start at other shapes and dtypes than those of `usual`."""
        return function

    def run_quickly(self, check: "Callable[[Framework], None]") -> None:
        """Run a gradient check with this adapter, unless it passes with a quicker one."""
        __tracebackhide__ = True
        check(self)

    def uncompiled(self) -> AbstractContextManager[object]:
        """A context in which functions that the user has compiled run as plain Python."""
        return nullcontext()

    def peak_bytes(self, function: Function, tensors: Sequence[Tensor]) -> int:
        """About the size of a call's largest tensor, in float64. It is 0 if that is not known."""
        return 0

    def parameters(self, module: object) -> dict[str, Tensor]:
        """The trainable parameters of a module, by name. Anything else has none."""
        return {}

    def is_module(self, value: object) -> bool:
        return bool(self.parameters(value))

    def is_parameter(self, tensor: Tensor) -> bool:
        """Whether a tensor is a trainable parameter."""
        return False

    def buffers(self, module: Any) -> Iterable[Tensor]:
        """A module's buffers and frozen parameters."""
        return []

    def checkpoint(self, module: Any) -> Iterable[Stored]:
        return [Stored(name, tensor) for name, tensor in self.parameters(module).items()]

    def refuses_frozen(self, error: Exception) -> bool:
        """Whether an error is the framework's own refusal to leave out some gradients."""
        return False

    def layers(self, module: Any) -> Iterable[object]:
        """The module and those inside it, whose attributes may be replaced during a call."""
        return [module]

    def exact_gradient_settings(self, layer: object) -> dict[str, object]:
        """The attributes with which a stock layer's gradient is its derivative, if it has such."""
        return {}

    def noting_constants(self, note: Callable[[Tensor], None]) -> AbstractContextManager[object]:
        """A context in which `note` sees the tensors that are meant to have no gradient: those
        saved for a backward pass, and those that one operator returns beside tracked ones."""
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
        """The outputs' tangents, where absent means zero; None if there is no forward mode."""
        return None

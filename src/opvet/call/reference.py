"""Bind a reference to the operator's inputs: `ref=` takes arrays, and `against=` tensors."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from numbers import Number
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from opvet.call.arguments import Arguments, name_of, tensors_in
from opvet.call.call import Call
from opvet.call.holdings import Holdings
from opvet.call.pairing import counterparts
from opvet.compare.precision import Array, DType, widen
from opvet.compare.scan import identical
from opvet.compare.structure import children, leaves
from opvet.findings import Finding, ReferenceConflict, UsageError, Verdict
from opvet.frameworks import framework_of, framework_of_function, framework_of_package
from opvet.frameworks.layout import in_order_of
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.patching import patch
from opvet.frameworks.protocol import Framework, InputTypes, Tensor

Against: TypeAlias = Callable[..., Any] | tuple[ModuleType, Callable[..., Any]]
"""A function or module that takes tensors, perhaps after the package whose tensors they are."""

_LONG = np.dtype(np.int64)
_NAME_THE_FRAMEWORK = "If it belongs to another framework, say which: against=(torch, fn)."


class Reference(ABC):
    """A reference says what an operator ought to give. Its own errors reach the caller."""

    is_foreign = False
    """Whether it belongs to another framework than the operator."""

    def __init__(self, arguments: Arguments, fn: Callable[..., Any]) -> None:
        self.arguments, self.fn = arguments, fn
        self.unseen: Collection[int] = arguments.parameters
        """The operator's parameters that it is not given, so that their values must not change."""

    @property
    def is_operator(self) -> bool:
        """Tell whether it is the operator itself, so that only its float64 run is a standard."""
        return bool(inspect.unwrap(self.fn) == inspect.unwrap(self.arguments.fn))

    def buffers_left(self, *, changed_only: bool = False) -> list[tuple[str, Array, Array]]:
        """Return the paired buffers by name, as the latest run of each side has left them."""
        return []

    @property
    @abstractmethod
    def note(self) -> str:
        """Return what to tell the user about an error that the reference has raised."""

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Wrap a run of the reference on the user's own inputs, which the operator has taken."""
        try:
            yield
        except (Verdict, UsageError):
            raise
        except Exception as error:
            if self.is_foreign:
                raise _one_sided("the reference", "the operator", error) from error
            error.add_note(self.note)
            raise

    @contextmanager
    def operator_errors(self) -> Iterator[None]:
        """Wrap the operator's first run. Across frameworks, its refusal may be a finding."""
        try:
            yield
        except (Verdict, UsageError):
            raise
        except Exception as error:
            if self.is_foreign and self._takes_example():
                raise _one_sided(name_of(self.arguments.fn), "the reference", error) from error
            raise

    def _takes_example(self) -> bool:
        inputs = self.arguments.bind().inputs
        with suppress(Exception):
            self.run(inputs)
            return True
        return False

    @abstractmethod
    def run(self, arrays: Sequence[Array], *, wide: bool = True) -> tuple[Any, Sequence[Tensor]]:
        """Return the result and the inputs after the run. With `wide`, it runs in float64."""

    def wide(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return dict(_named_arrays(self.run(arrays)[0], "out"))

    def narrow(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return dict(_named_arrays(self.run(arrays, wide=False)[0], "out"))


class NumPyReference(Reference):
    @property
    def note(self) -> str:
        return (
            "Raised by ref, which gets NumPy arrays with floats as float64. "
            "Give a reference that takes tensors as against=."
        )

    def run(self, arrays: Sequence[Array], *, wide: bool = True) -> tuple[Any, Sequence[Tensor]]:
        inputs = [widen(array) if wide else array.copy() for array in arrays]
        return self.arguments.invoke(self.fn, inputs, widen), inputs


class TensorReference(Reference):
    """A reference that has gradients too. Its parameters take the values of the operator's.

    It runs on the device of `like`, if that is given.
    """

    def __init__(
        self,
        arguments: Arguments,
        fn: Callable[..., Any],
        framework: Framework,
        like: Tensor | None = None,
    ) -> None:
        super().__init__(arguments, fn)
        self.framework, self.is_foreign = framework, framework is not arguments.framework
        modules = {f"argument {at}": it for at, it in enumerate(arguments.values)}
        modules = {name: it for name, it in modules.items() if framework.is_module(it)}
        self._holdings = Holdings(framework, fn, modules)
        ours = arguments.holdings or Holdings(arguments.framework, arguments.fn, {})
        self.counterparts = counterparts(ours, self._holdings, (arguments.framework, framework))
        self._indices = {id(tensor): index for index, tensor in enumerate(arguments.originals)}
        seen = {self._indices.get(id(it.source)) for it in self.counterparts.values()}
        self.unseen = [index for index in arguments.parameters if index not in seen]
        self._operator = arguments.bind()
        self._templates = self._operator.templates
        self._is_elsewhere = self.is_foreign or like is not None
        if self._is_elsewhere:
            self._templates = [framework.blank() if like is None else like] * len(self._templates)
        # JAX's integers have 32 bits where the others' indices and labels must have 64.
        self._widens_integers = self.is_foreign and self._operator.held_as(_LONG) != _LONG
        self._types = InputTypes([self._as_given(it, False).dtype for it in self._operator.inputs])
        self._wide_result = framework.widened(partial(self._result, wide=True), self._types)
        self._wide_function = framework.fused(partial(self._outputs, self._wide_result), [])
        self._limits: list[Any] | None = None
        self.keeps_order = False
        """Whether its inputs lie in memory in the order of the operator's, and not in C order."""

    @property
    def note(self) -> str:
        advice = "" if self.is_foreign else f" {_NAME_THE_FRAMEWORK}"
        return (
            f"Raised by against, which gets {self.framework.name} tensors in float64, and in which "
            f"float32 means float64.{advice}"
        )

    def run(self, arrays: Sequence[Array], *, wide: bool = True) -> tuple[Any, Sequence[Tensor]]:
        call = self.call(arrays, wide=wide)
        with call.setting():
            tensors = call.tensors({})
            return (self._wide_result(tensors) if wide else self._result(tensors)), tensors

    def call(self, arrays: Sequence[Array], *, wide: bool = True) -> Call:
        """Bind the reference to those inputs, which it gets as plain, dense tensors."""
        if wide and self._limits is None:
            self._note_limits()
        inputs = [self._as_given(array, wide) for array in arrays]
        if self.keeps_order:
            inputs = list(map(in_order_of, inputs, self._operator.inputs))
        return replace(
            self._operator,
            name=name_of(self.fn),
            framework=self.framework,
            function=self._wide_function if wide else partial(self._outputs, self._result),
            inputs=inputs,
            templates=self._templates,
            offsets={},
            is_reference=wide or self._is_elsewhere,
            holding=partial(self._holding, wide=wide),
            setting=partial(self._setting, wide),
        )

    def buffers_left(self, *, changed_only: bool = False) -> list[tuple[str, Array, Array]]:
        ours, found = self.arguments.holdings, []
        # Frameworks keep running statistics by different conventions.
        for key, counterpart in self.counterparts.items() if ours and not self.is_foreign else ():
            source = counterpart.source
            if ours and id(source) not in self._indices and id(source) in ours.left:
                sides = source, ours.left[id(source)], self._holdings.left.get(key, source)
                before, mine, theirs = map(self.framework.to_numpy, sides)
                is_kept = identical(before, mine) and identical(widen(before), theirs)
                if not (changed_only and is_kept):
                    found.append((counterpart.name, mine, theirs))
        return found

    def _outputs(self, result: Callable[..., Any], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return tensors_in(result(tensors), self.framework)

    def _result(self, tensors: Sequence[Tensor], wide: bool = False) -> Any:
        with self._holding(tensors, wide), ExitStack() as undo:
            if wide and self._limits:
                owner, answers = self.framework.finfo_owner, iter(self._limits)
                own = owner.finfo
                patch(undo, owner, finfo=lambda *dtype: next(answers, None) or own(*dtype))
            return self.arguments.invoke(self.fn, tensors)

    def _note_limits(self) -> None:
        """Learn what `finfo` tells the reference in the operator's dtypes, to say it again later.

        An epsilon or a mask that is made from those limits is part of the function.
        """
        self._limits = limits = []
        if (owner := self.framework.finfo_owner) is None:
            return
        own = owner.finfo

        def finfo(*dtype: Any) -> Any:
            limits.append(own(*dtype))
            return limits[-1]

        with ExitStack() as undo, suppress(Exception):  # It may lack those dtypes.
            patch(undo, owner, finfo=finfo)
            self.run(self._operator.inputs, wide=False)

    def _as_given(self, array: Array, wide: bool) -> Array:
        if self._widens_integers and array.dtype == np.int32:
            array = array.astype(_LONG)
        return np.asarray(widen(array) if wide else array, order="C")

    @contextmanager
    def _setting(self, wide: bool) -> Iterator[None]:
        framework = self.framework
        with ExitStack() as stack:
            if self._is_elsewhere:
                stack.enter_context(framework.isolated(self._templates))
                stack.enter_context(framework.double_precision())
            stack.enter_context(framework.recording())
            stack.enter_context(framework.uncompiled())
            if wide:
                stack.enter_context(framework.widening(self._types))
            yield

    def _holding(self, tensors: Sequence[Tensor], wide: bool) -> AbstractContextManager[object]:
        framework, holdings = self.framework, self._holdings
        changeable = {id(it) for it in (*holdings.parameters.values(), *holdings.buffers)}
        stand_ins = {}
        for key, held in holdings.tensors.items():
            if counterpart := self.counterparts.get(key):
                index = self._indices.get(id(counterpart.source))
                if index is None:
                    array = self.arguments.framework.to_numpy(counterpart.source)
                    given = framework.from_numpy(np.array(self._as_given(array, wide)), held)
                else:
                    given = tensors[index]
                stand_ins[key] = given.T if counterpart.transposed else given
            elif key in self._indices and framework.is_parameter(held):
                stand_ins[key] = tensors[self._indices[key]]
            elif wide:
                stand_ins[key] = framework.copied(held, _wide_dtype(held))
            elif key in changeable:
                stand_ins[key] = framework.copied(held)
        return holdings.replaced(stand_ins)


def reference_for(
    arguments: Arguments, ref: Callable[..., Any] | None, against: Against | None
) -> Reference | None:
    """Bind `ref` or `against`. It is never guessed which is meant, since `x.var(-1)` differs."""
    if against is not None and ref is not None:
        raise UsageError("Give one reference: ref= for NumPy arrays, or against= for tensors.")
    if against is not None:
        return tensor_reference(arguments, against)
    if ref is None:
        return None
    owner = framework_of_function(ref)
    if owner and not isinstance(owner, NumPy):
        raise UsageError(
            f"ref= gets NumPy arrays, but {name_of(ref)} belongs to {owner.name}. "
            "Give it as against=."
        )
    if not callable(ref):
        raise UsageError(
            "ref must be a function of NumPy arrays that computes the right result. "
            "To compare with arrays that you already have, use assert_close."
        )
    return NumPyReference(arguments, ref)


def tensor_reference(arguments: Arguments, against: Against) -> TensorReference:
    package, fn = against if isinstance(against, tuple) and len(against) == 2 else (None, against)
    if not callable(fn) or not isinstance(package, ModuleType | None):
        raise UsageError(
            "against must be a function or module that takes tensors, perhaps after its "
            "framework: against=eager, or against=(torch, lambda x: x.var(-1))."
        )
    if isinstance(fn, type):
        raise UsageError(f"against is the class {fn.__name__}. Give an instance: {fn.__name__}().")
    framework: Framework | None = framework_of_function(fn) or arguments.framework
    if package:
        framework = framework_of_package(package.__name__)
    if framework is None:
        raise UsageError(f"against names {package}, which is no framework that opvet knows.")
    if isinstance(framework, NumPy):
        raise UsageError(
            f"against= gets a framework's tensors. If {name_of(fn)} takes NumPy arrays, give it as "
            f"ref=. {_NAME_THE_FRAMEWORK}"
        )
    return TensorReference(arguments, fn, framework)


def _one_sided(refuser: str, other: str, error: Exception) -> ReferenceConflict:
    cause, reason = type(error).__name__, str(error).strip().partition("\n")[0]
    message = (
        f"The frameworks differ: {other} takes this call, but {refuser} raises\n  {cause}: {reason}"
    )
    return ReferenceConflict(Finding("differs", message, cause=cause))


def _wide_dtype(tensor: Tensor) -> DType | None:
    """Return the wide dtype for a tensor. It goes by name, since NumPy may lack the dtype."""
    name = str(tensor.dtype)
    if "complex" in name or "float" in name:
        return np.dtype(np.complex128 if "complex" in name else np.float64)
    return None


def _named_arrays(value: Any, path: str) -> Iterator[tuple[str, Array]]:
    """Yield the arrays in a reference's result. A list of numbers counts as an array too."""
    if framework := framework_of(value):
        yield path, framework.to_numpy(value)
        return
    if all(isinstance(leaf, Number) for _, leaf in leaves(value)):
        with suppress(ValueError):  # A ragged list is no array.
            yield path, np.asarray(value)
    for step, item in (children(value) or {}).items():
        yield from _named_arrays(item, path + step)

"""Make a `Call` for each mode in which an OpTest's operator can be run."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import paddle

from opvet.call import hooks
from opvet.call.call import Call, Label
from opvet.call.recorded import Attribute, RecordedCall
from opvet.findings import Verdict
from opvet.frameworks.explicit import Explicit
from opvet.frameworks.paddle.adapter import Adapter as Eager
from opvet.frameworks.protocol import Framework, Function, Tensor
from opvet.optest.api import KernelSignature, PythonApi, kernel_signature
from opvet.optest.legacy import Legacy
from opvet.optest.names import declared_attributes, find_protos, optional_inputs
from opvet.optest.pir import Pir
from opvet.optest.spec import read_spec

EAGER, IN_PLACE, PIR, DECOMPOSED, LEGACY = "eager", "in-place", "PIR", "decomposed", "legacy"
SYMBOLIC = "symbolic shapes"

_NO_KERNEL = re.compile(
    r"kernel[^\n]*(is not registered|not found|not be found)|(not find|no|not have) (\w+ )?kernel"
    r"|kernel with key|can only be used on|no kernels which are registered",
    re.IGNORECASE,
)
_WRONG_DTYPE = re.compile(
    r"kernel output args \(0\)|data type (error|of .* must be)"
    r"|(not|n't) support.*(b?float16|[fb][pf]16)",
    re.IGNORECASE,
)


def _rng_resetter(place: Any) -> Callable[[], None]:
    """Return a function that puts Paddle's generator back into the state that it has now."""
    if not isinstance(place, paddle.CPUPlace):
        return partial(paddle.set_rng_state, paddle.get_rng_state())
    generator = paddle.base.core.default_cpu_generator()  # `set_rng_state` looks it up each time.
    return partial(generator.set_state, generator.get_state())


class Operator:
    """This is one test's operator on one device. `notes` gathers what was not run, and why."""

    def __init__(self, test: Any, place: Any, notes: list[str]) -> None:
        self.test, self.spec, self.place, self.notes = test, read_spec(test, notes), place, notes
        self.checked: set[str] = set()
        """These modes gave a result that was checked."""
        self.has_true_gradient = True
        """This is False once the test has stated a gradient that is not the derivative."""
        # Every run starts from one random state, so that random operators can be differenced.
        self.reset_rng = _rng_resetter(place)
        is_ambiguous = len(find_protos(self.spec.op_type)) > 1
        if is_ambiguous and getattr(test, "python_api", None) and not self._has_expected_shapes():
            self.spec = read_spec(test, notes, prefer_yaml=True)

    def calls(self, modes: Collection[str], only: Collection[str] | None) -> dict[str, Call]:
        """Return the calls of these modes, with eager mode first. `only` limits their outputs."""
        setting = self.place, only, self.reset_rng, self._tap
        function = getattr(self.test, "python_api", None)
        functions: dict[str, Any] = {EAGER: function, PIR: function}
        functions[DECOMPOSED] = getattr(self.test, "public_python_api", function)
        calls, explicit = {}, Explicit(self._tap.backward)
        for mode in (mode for mode in functions if mode in modes):
            if functions[mode] is None:
                if mode != EAGER:  # That mode is on by default, so the test did not ask for it.
                    self.notes.append(f"{mode}: the test has no python_api to build a program with")
                continue
            api = self.api(functions[mode])
            if mode == EAGER:
                calls[mode] = self._call(mode, Eager(), self._eager(api, only))
            else:
                backward = mode == DECOMPOSED
                forward = backward and getattr(self.test, "prim_op_type", "comp") == "comp"
                calls[mode] = self._call(mode, explicit, Pir(api, *setting, forward, backward))
        if LEGACY in modes:
            calls[LEGACY] = self._call(LEGACY, explicit, Legacy(self.spec, *setting))
        return calls

    def in_place_call(self) -> Call | None:
        """Return a call of the API's in-place form, such as `tanh_`, if one fits these arrays."""
        spec, function = self.spec, getattr(self.test, "python_api", None)
        module, name = str(getattr(function, "__module__", "")), getattr(function, "__name__", "")
        if not module.startswith("paddle") or hasattr(self.test, "no_need_check_inplace"):
            return None
        if getattr(paddle, name.lstrip("_"), None) is function:  # APIs written in C++ are wrapped.
            module, name = "paddle", name.lstrip("_")
        in_place = getattr(sys.modules[module], f"{name}_", None)
        if in_place is None or not spec.inputs or len(spec.outputs) != 1:
            return None
        slots = spec.slots(operand.array for operand in spec.inputs)
        target = next(slots[slot.name][0] for slot in spec.proto.inputs if slot.name in slots)
        result = spec.outputs[0].array
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            return None
        api = self.api(in_place)
        call = self._call(IN_PLACE, Eager(), self._eager(api, None))
        try:
            api(call.tensors({}))
        except Exception as error:  # In-place forms take fewer kinds of argument, and say so.
            self.notes.append(f"{IN_PLACE}: {name}_ raises {type(error).__name__} for this test")
            return None
        return call

    @contextmanager
    def attempt(self, mode: str, call: Call) -> Iterator[None]:
        """Run one mode. If this build has no kernel for it, that is a note and not a failure."""
        spec = self.spec
        try:
            with call.function.guard() if isinstance(call.function, Pir) else nullcontext():
                yield
        except Verdict:
            raise
        except Exception as error:
            dtypes = [operand.array.dtype.name for operand in spec.inputs + spec.outputs]
            half = any(dtype.endswith("float16") for dtype in dtypes)
            if not (_NO_KERNEL.search(str(error)) or (half and _WRONG_DTYPE.search(str(error)))):
                error.add_note(f"Raised by {spec.op_type} in {mode} mode on {self.place}.")
                raise
            types = "/".join(dict.fromkeys(dtypes))
            self.notes.append(f"{mode}: no {types} kernel to check {spec.op_type} on {self.place}")

    @property
    def is_tapped(self) -> bool:
        return self._tap is not hooks.UNTAPPED

    def api(self, function: Callable[..., Any]) -> PythonApi:
        return PythonApi(function, self.spec, self._signature, self.test)

    @cached_property
    def _signature(self) -> KernelSignature:
        return kernel_signature(self.spec)

    @cached_property
    def _tap(self) -> hooks.Tap:
        return hooks.current().tap(self.spec.op_type, self._recorded)

    def _recorded(self) -> RecordedCall:
        """Describe the operator for an audit. Legacy mode is used, since every test has it."""
        spec = self.spec

        def with_attribute(name: str, value: Any) -> Function:
            changed = replace(spec, attrs=spec.attrs | {name: value})
            return Legacy(changed, self.place, None, self.reset_rng)

        defaults = paddle.base.core.get_op_attrs_default_value(spec.proto.type.encode())
        attributes = {
            name: Attribute(spec.attrs.get(name, defaults[name]), defaults[name])
            for name in declared_attributes(spec.proto)
            if name in defaults
        }
        # What an operator keeps for its backward is no result, though the backward may read it.
        order = [slot.name for slot in spec.proto.outputs if not slot.intermediate]
        slots = {value.name: slot for slot in order for value in spec.outputs if value.slot == slot}
        slots = slots or {value.name: value.slot for value in spec.outputs}
        call = self._call(LEGACY, Explicit(), Legacy(spec, self.place, None, self.reset_rng))
        call = replace(call, inputs=[array.copy() for array in call.inputs])
        names = [value.slot for value in spec.inputs]
        omitted = [slot for slot in optional_inputs(spec.proto) if slot not in names]
        return RecordedCall(
            call, names, attributes, with_attribute, slots, supplied=names, omitted=omitted
        )

    def _has_expected_shapes(self) -> bool:
        """Tell from the shapes of its results whether the test can mean the legacy operator."""
        legacy = Legacy(self.spec, self.place, None, self.reset_rng)
        try:
            results = legacy([operand.array for operand in self.spec.inputs])
        except (ValueError, RuntimeError):  # Paddle refuses these shapes or dtypes.
            return False
        return all(results[out.name].shape == out.array.shape for out in self.spec.outputs)

    def _eager(self, api: PythonApi, only: Collection[str] | None) -> Function:
        def run(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            for operand, tensor in zip(self.spec.inputs, tensors, strict=True):
                if operand.lod:
                    tensor.value().get_tensor().set_recursive_sequence_lengths(operand.lod)
            self.reset_rng()
            return {name: out for name, out in api(tensors).items() if only is None or name in only}

        return partial(self._tap.forward, run)

    def _call(self, mode: str, framework: Framework, function: Function) -> Call:
        inputs = self.spec.inputs
        return Call(
            f"{self.spec.op_type} ({mode})",
            framework,
            function,
            [operand.array for operand in inputs],
            [self] * len(inputs),  # All that the adapter reads from a template is its place.
            lambda index: Label(f"input {inputs[index].name}", inputs[index].name),
        )

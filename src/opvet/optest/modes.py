"""The ways in which one OpTest's operator can be run, each as a call for the core's checks."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import paddle

from opvet.findings import Verdict
from opvet.frameworks.call import Call, Label
from opvet.frameworks.explicit import Explicit
from opvet.frameworks.paddle import Adapter as Eager
from opvet.frameworks.protocol import Framework, Function, Tensor
from opvet.optest.api import Api
from opvet.optest.legacy import Legacy
from opvet.optest.pir import Pir
from opvet.optest.spec import Spec

EAGER, IN_PLACE, PIR, DECOMPOSED, LEGACY = "eager", "in-place", "PIR", "decomposed", "legacy"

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


@dataclass(frozen=True)
class Request:
    """The modes that a check asks for."""

    eager: bool = True
    pir: bool = False
    decomposed: bool = False
    symbolic: bool = False
    only_decomposed: bool = False
    unavailable: tuple[str, ...] = ()
    """Modes that were asked for and that opvet cannot run, each with its reason."""


class Operator:
    """One test's operator on one device. `notes` gathers what was not run, and why."""

    def __init__(self, test: Any, spec: Spec, place: Any, notes: list[str]) -> None:
        self.test, self.spec, self.place, self.notes = test, spec, place, notes
        self.ran = False
        # Every run starts from one random state, so that random operators can be differenced.
        device = "cpu" if isinstance(place, paddle.CPUPlace) else None
        state = paddle.get_rng_state(device)
        self.hold: Callable[[], None] = lambda: paddle.set_rng_state(state, device)

    def calls(self, request: Request, only: Collection[str] | None) -> dict[str, Call]:
        """The requested modes, the cheapest to run first. `only` limits their outputs."""
        self.notes.extend(request.unavailable)
        setting = self.place, only, self.hold
        function = getattr(self.test, "python_api", None)
        public: Any = getattr(self.test, "public_python_api", function)
        wanted = request.eager or request.pir or request.decomposed
        api = Api(self.spec, self.test) if public and wanted else None
        calls = {}
        if api is None or not api.is_mapped:
            if request.pir or request.decomposed:
                self.notes.append("PIR: the test has no python_api to build a program with")
        else:
            alone = request.only_decomposed and request.decomposed
            if function and request.eager and not alone:
                calls[EAGER] = self._call(EAGER, Eager(), self._eager(api, function, only))
            if function and request.pir and not alone:
                calls[PIR] = self._call(PIR, Explicit(), Pir(api, function, *setting))
            if request.decomposed:
                composite = getattr(self.test, "prim_op_type", "comp") == "comp"
                decomposed = Pir(api, public, *setting, composite, primitive_backward=True)
                calls[DECOMPOSED] = self._call(DECOMPOSED, Explicit(), decomposed)
        if not (calls and request.only_decomposed):
            calls[LEGACY] = self._call(LEGACY, Explicit(), Legacy(self.spec, *setting))
        return calls

    def in_place_call(self) -> Call | None:
        """The `tanh_` to the test's `tanh`, where Paddle has one that fits these arrays."""
        function = getattr(self.test, "python_api", None)
        module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
        if not (module or "").startswith("paddle") or hasattr(self.test, "no_need_check_inplace"):
            return None
        twin = getattr(sys.modules[str(module)], f"{name}_", None)
        inputs, outputs = self.spec.inputs, self.spec.outputs
        if twin is None or not inputs or len(outputs) != 1:
            return None
        target = next(
            value for slot in self.spec.proto.inputs for value in inputs if value.slot == slot.name
        )
        if (target.array.shape, target.array.dtype) != (
            outputs[0].array.shape,
            outputs[0].array.dtype,
        ):
            return None
        return self._call(IN_PLACE, Eager(), self._eager(Api(self.spec, self.test), twin, None))

    @contextmanager
    def attempt(self, mode: str, call: Call | None) -> Iterator[None]:
        """Run one mode. If this build has no kernel for it, that is a note and not a failure."""
        graph = call.function if call else None
        try:
            # Switching to static mode is slow, so it is done once here and not for each run.
            with graph.guard() if isinstance(graph, Pir) else nullcontext():
                yield
        except Verdict:
            raise
        except Exception as error:
            if mode == IN_PLACE:  # In-place forms take fewer kinds of argument, and say so.
                self.notes.append(f"{mode}: {self.spec.op_type} refuses these arguments")
                return
            if not self._is_missing_kernel(error):
                error.add_note(f"Raised by {self.spec.op_type} in {mode} mode on {self.place}.")
                raise
            types = "/".join(dict.fromkeys(value.array.dtype.name for value in self.spec.inputs))
            self.notes.append(f"{mode}: no {types} kernel of {self.spec.op_type} on {self.place}")
        else:
            self.ran = True

    def _is_missing_kernel(self, error: Exception) -> bool:
        values = self.spec.inputs + self.spec.outputs
        half = any(value.array.dtype.name.endswith("float16") for value in values)
        return bool(_NO_KERNEL.search(str(error)) or (half and _WRONG_DTYPE.search(str(error))))

    def _eager(self, api: Api, function: Any, only: Collection[str] | None) -> Function:
        def run(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            for value, tensor in zip(self.spec.inputs, tensors, strict=True):
                if value.lod:
                    tensor.value().get_tensor().set_recursive_sequence_lengths(value.lod)
            self.hold()
            outputs = api.call(function, tensors)
            return {name: out for name, out in outputs.items() if only is None or name in only}

        return run

    def _call(self, mode: str, framework: Framework, function: Function) -> Call:
        inputs = self.spec.inputs
        return Call(
            f"{self.spec.op_type} ({mode})",
            framework,
            function,
            [value.array for value in inputs],
            [self] * len(inputs),  # All that the adapter reads from a template is its place.
            lambda index: Label(f"input {inputs[index].name}", inputs[index].name),
        )

"""Judge the values of a launch, by a reference or by the operator's own results elsewhere."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from opvet.ascend.runtime import Plan
from opvet.ascend.sweep.forms import Form, Lengths
from opvet.ascend.sweep.reference import OperatorReference, Rejected
from opvet.ascend.sweep.trials import Trial, TrialRunner
from opvet.ascend.sweep.values import LONG_PERIOD, SHORT_PERIOD
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, coarsest, is_inexact, precision, typical, widen
from opvet.compare.scan import Bound, Wrong, scan
from opvet.compare.tolerance import ErrorModel, derive_tolerance, tolerance_at_thresholds
from opvet.compare.values import Pair, describe
from opvet.findings import Finding

# Kernels approximate on purpose, to about float16's last digit. A misplaced element errs by more.
_APPROXIMATION = 2.0**-10
# A chain of operations in a half type may round this many times.
_HALF_ROUNDINGS = 4
# At these two round lengths, a whole period fits into each tensor of a list.
_TABLE_LENGTHS = 128, 256


class Oracle(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def period(self) -> int:
        """The inputs must repeat after this many elements."""

    def judge(self, trial: Trial) -> list[Finding]:
        """Return the findings on a trial's values, or raise `Rejected` for invalid inputs."""


@dataclass(frozen=True)
class RulesOnly:
    """This oracle accepts any values. It is used when nothing can judge them."""

    title = "rules only"
    period = SHORT_PERIOD

    def judge(self, trial: Trial) -> list[Finding]:
        return []


@dataclass(frozen=True)
class SameElements:
    """An elementwise operator must give equal inputs one result, at any length and position."""

    table: Sequence[Array]
    """The first period of each result, from a launch at a short and round length."""
    title = "agreement of elements"
    period = SHORT_PERIOD

    def judge(self, trial: Trial) -> list[Finding]:
        pairs = (
            Pair(name, actual, np.resize(known, actual.shape))
            for (name, actual), known in zip(trial.results, self.table, strict=True)
        )
        return _differences(pairs, "got {}, but {} for the same inputs at another length")


@dataclass(frozen=True)
class SameRows:
    """Rows a period apart have equal inputs, and so equal results if rows are independent."""

    names: Sequence[str]
    title = "agreement of rows"
    period = SHORT_PERIOD

    def judge(self, trial: Trial) -> list[Finding]:
        pairs = (
            Pair(name, actual, np.resize(actual[:SHORT_PERIOD], actual.shape))
            for name, actual in trial.results
            if name in self.names and actual.shape[:1] == trial.lengths[:1]
        )
        return _differences(pairs, "got {}, but {} for the same inputs in an earlier row")


@dataclass(frozen=True)
class ReferenceOracle:
    """The values must match those of a reference, wherever its answer is finite."""

    runner: TrialRunner
    reference: OperatorReference
    period = LONG_PERIOD

    @property
    def title(self) -> str:
        return self.reference.title

    def judge(self, trial: Trial) -> list[Finding]:
        assert trial.plan
        plan, inputs = trial.plan, [x for given in trial.tensors.values() for x in given]

        def expected(arrays: list[Array]) -> list[Array]:
            given = iter(arrays)
            tensors = {name: [next(given) for _ in x] for name, x in trial.tensors.items()}
            return self.reference.results(self.runner.definition, plan, tensors)

        pairs, sensitivity = [], Sensitivity(expected, inputs, 0)
        for at, name, actual, wanted in self._paired(trial, expected(inputs)):
            if is_inexact(wanted.dtype):
                wanted = np.where(np.isfinite(wanted), widen(wanted), widen(actual))
            floats = [x.dtype for x in (actual, *inputs) if is_inexact(x.dtype)]
            model = ErrorModel(coarsest(floats), sensitivity, at) if floats else None
            pairs.append(Pair(name, actual, wanted, model))
        return _differences(pairs, "got {}, but {} from the reference")

    def _paired(self, trial: Trial, answers: list[Array]) -> list[tuple[int, str, Array, Array]]:
        """Pair each result with the reference's, which returns outputs first and then updated
        inputs.
        """
        outputs = [each.name for each in self.runner.definition.outputs]
        results = trial.execution.results
        names = list(dict.fromkeys([*outputs, *results]))
        tensors = [(name, array) for name in names for array in results[name]]
        used = [each for each in tensors if each[0] not in trial.form.unused]
        declared = [each for each in tensors if each[0] in outputs]
        ours = next((x for x in (tensors, used, declared) if x and len(x) == len(answers)), None)
        if ours is None:
            raise Rejected(f"it returns {len(answers)} tensors, and the kernel {len(tensors)}.")
        paired = []
        for at, ((name, actual), wanted) in enumerate(zip(ours, answers, strict=True)):
            if name in trial.form.unused:
                continue
            if wanted.size != actual.size or wanted.dtype.kind in "OSU":
                raise Rejected(f"it gives {name} the shape {wanted.shape}, not {actual.shape}.")
            paired.append((at, name, actual, wanted.reshape(actual.shape)))
        if all(is_inexact(x.dtype) and not np.isfinite(x).any() for *_, x in paired):
            raise Rejected("none of its results is finite.")
        return paired


def agreement_of(runner: TrialRunner, form: Form) -> Oracle:
    """Return the oracle for the strongest agreement that the operator shows at round lengths."""
    if not form.axes:
        return RulesOnly()
    anchor, rows = form.anchors[0], _TABLE_LENGTHS[0]
    short: Lengths = (_TABLE_LENGTHS[0],)
    long: Lengths = (_TABLE_LENGTHS[1],)
    if len(anchor) > 1:  # An element's position may matter only from the second row on.
        short, long = (4, *[1] * (len(anchor) - 2), 32), anchor
    if table := _table(runner, form, short, long):
        return SameElements(table)
    trial = runner.run(form, (rows, *anchor[1:])) if len(anchor) > 1 else None
    if trial and not trial.findings:
        floats = [
            name for name, x in trial.results if is_inexact(x.dtype) and x.shape[:1] == (rows,)
        ]
        if names := [name for name in floats if not SameRows([name]).judge(trial)]:
            return SameRows(names)
    return RulesOnly()


def _table(runner: TrialRunner, form: Form, short: Lengths, long: Lengths) -> list[Array]:
    """Return one period of each result if the operator is elementwise, and otherwise nothing.

    The results must stay the same at another length, in another order, and among fewer distinct
    values.
    """
    spanning = [name for name, pattern in form.shapes.items() if pattern == form.axes]
    others = [x for name, pattern in form.shapes.items() if name not in spanning for x in pattern]
    if not spanning or any(isinstance(size, str) for size in others):
        return []
    first, plan = runner.run(form, short), runner.plan(form, long)
    if not (first and isinstance(plan, Plan) and first.results) or first.findings:
        return []
    sizes = {array.size for name in spanning for array in first.tensors.get(name, ())}
    if any(array.size not in sizes for _, array in first.results):
        return []
    # A kernel may read a scalar from the start of a larger tensor, so the first element stays.
    order = np.random.default_rng(0).integers(SHORT_PERIOD // 4, size=math.prod(long))
    order[0] = 0

    def shuffled(array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(-1)[order[: math.prod(shape)]].reshape(shape)

    tensors = {
        name: [shuffled(x, x.shape) if name in spanning else x for x in given]
        for name, given in runner.inputs(form, long, plan, SHORT_PERIOD).items()
    }
    second = runner.run_on(form, long, plan, tensors)
    table = [array.reshape(-1)[:SHORT_PERIOD] for _, array in first.results]
    if second.findings or any(array.size > order.size for _, array in second.results):
        return []
    pairs = zip(second.results, table, strict=True)
    is_same = all(x.tobytes() == shuffled(known, x.shape).tobytes() for (_, x), known in pairs)
    return table if is_same and not SameElements(table).judge(first) else []


def _differences(pairs: Iterable[Pair], verbs: str) -> list[Finding]:
    with np.errstate(all="ignore"):
        return [
            pair.finding("value", describe("The result is wrong", pair, wrong, verbs), wrong)
            for pair in pairs
            if (wrong := _wrong(pair))
        ]


def _wrong(pair: Pair) -> Wrong | None:
    actual, expected, model = pair.actual, pair.expected, pair.model
    if actual.dtype == expected.dtype and actual.tobytes() == expected.tobytes():
        return None
    if not is_inexact(actual.dtype):
        wrong = scan(actual, expected, Bound())
        outcome = (
            tolerance_at_thresholds(actual, expected, model, wrong) if wrong and model else wrong
        )
        return outcome if isinstance(outcome, Wrong) else None
    coarsest_type = model.compute_dtype if model else precision(actual.dtype)
    share = max(_APPROXIMATION, _HALF_ROUNDINGS * coarsest_type.eps)
    bound = Bound(share, share * typical(expected))
    wrong = scan(actual, expected, bound)
    # Where terms cancel, the reference's own sensitivity allows more.
    if wrong and model and isinstance(derived := derive_tolerance(actual, expected, model), Wrong):
        return scan(actual, expected, bound + derived.bound)
    return None if model else wrong

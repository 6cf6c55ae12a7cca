"""Make Triton's autotuner take the configuration whose turn it is."""

import math
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from triton.runtime import interpreter

from opvet.frameworks.patching import patch
from opvet.frameworks.triton.tuning import Tuning, tunings


def patch_autotuner(undo: ExitStack) -> None:
    """Tuning goes on as usual, hooks and all, but the one configuration that is run wins."""
    autotuner = interpreter.triton.runtime.Autotuner
    own_prune, own_bench = autotuner.prune_configs, autotuner._bench
    outside = Tuning()

    def tuning() -> Tuning:
        # On a GPU, a backward pass has a thread of its own.
        mine = [each for each in tunings if each.thread == threading.get_ident()]
        return (mine or tunings or [outside])[-1]

    def choices(tuner: Any) -> Any:
        if not _is_interpreted(tuner):
            return vars(tuner)["cache"]
        return tuning().chosen.setdefault(tuner, {})

    def prune(tuner: Any, kwargs: dict[str, Any]) -> Any:
        configs = own_prune(tuner, kwargs)
        return _in_turn(tuning(), tuner, list(configs)) if _is_interpreted(tuner) else configs

    def bench(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        trial = partial(own_bench, tuner, *args, **kwargs)
        return _timed(tuning(), tuner, trial) if _is_interpreted(tuner) else trial()

    stand_in = property(choices, lambda tuner, value: vars(tuner).update(cache=value))
    patch(undo, autotuner, cache=stand_in, prune_configs=prune, _bench=bench)


def _is_interpreted(kernel: Any) -> bool:
    while hasattr(kernel, "fn") and not isinstance(kernel, interpreter.InterpretedFunction):
        kernel = kernel.fn
    return isinstance(kernel, interpreter.InterpretedFunction)


def _in_turn(tuning: Tuning, tuner: Any, configs: list[Any]) -> list[Any]:
    """Return `configs` with this round's first.

    Those that a kernel cannot tell apart count once.
    """
    distinct: dict[tuple[str, object], int] = {}
    for at, config in enumerate(configs):
        seen = [f"{k}={v}" for k, v in config.all_kwargs().items() if k in tuner.arg_names]
        distinct.setdefault((", ".join(seen), config.pre_hook), at)
    for turn, (settings, _) in enumerate(distinct):
        tuning.titles.setdefault(turn, {})[tuner] = f"{settings} in {tuner.base_fn.__name__}"
    first = list(distinct.values())[tuning.round % len(distinct)]
    tuning.is_settled = False
    return configs[first:] + configs[:first]


def _timed(tuning: Tuning, tuner: Any, trial: Callable[[], object]) -> list[float]:
    """Run the first configuration that compiles, since a trial's side effects are a known fault."""
    if tuning.is_settled:
        return [math.inf] * 3
    with ExitStack() as undo:
        patch(undo, tuner, do_bench=lambda launch, quantiles: launch())
        try:
            trial()
        except AssertionError as error:
            if traceback.extract_tb(error.__traceback__)[-1].name != "_new_static_assert":
                raise
            return [math.inf] * 3
    tuning.is_settled = True
    return [0.0] * 3

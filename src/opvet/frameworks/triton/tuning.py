"""Count the rounds in which a check tries each autotune configuration."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(eq=False)
class Tuning:
    """A tuning is one pass over the configurations."""

    thread: int = field(default_factory=threading.get_ident)
    round: int = 0
    titles: dict[int, dict[object, str]] = field(default_factory=dict)
    """For each round, this names the configuration that each autotuner will take."""
    chosen: dict[object, dict[object, object]] = field(default_factory=dict)
    """This replaces each autotuner's cache, which is left as it was."""
    is_settled: bool = False
    """This is set once the autotuner that is at work has found a configuration that runs."""


tunings: list[Tuning] = []
"""These passes are under way. The last is the innermost."""


def configurations() -> Iterator[str]:
    """Put each autotune configuration in force in turn, and yield its title.

    The first title is empty, and that round shows which autotuners run. Round k gives each of them
    its k-th configuration.
    """
    tuning = Tuning()
    tunings.append(tuning)
    try:
        yield ""
        while titles := tuning.titles.get(tuning.round + 1):
            tuning.round += 1
            tuning.chosen.clear()
            yield "; ".join(titles.values())
    finally:
        tunings.remove(tuning)

"""Tell an exception that states a precondition from one that happens by accident."""

import re

from opvet.sweep.subject import OperatorRaised

# Python and the frameworks raise these when code goes wrong. Any other class was chosen on purpose.
_ACCIDENTS = (
    *(RuntimeError, IndexError, KeyError, TypeError, AttributeError),
    *(ZeroDivisionError, OverflowError, UnboundLocalError),
)
# A precondition is worded as a demand. "Must match" is left out, because PyTorch says that whenever
# two shapes collide.
_DEMAND = re.compile(
    r"(?i)must(?! match)|should|expect|requir|support|implemented|allowed|can't|exceed|at most"
)
_FAILED_LAUNCH = re.compile(r"CUDA error|\[CUDA\]|illegal memory|invalid configuration|launch fail")
_NO_MEMORY = re.compile(
    r"(?i)bad_alloc|MemoryError|out of memory|allocate memory|RESOURCE_EXHAUSTED"
)


def lacks_memory(refusal: OperatorRaised) -> bool:
    """Whether memory ran out, which is the machine's limit and not the operator's fault."""
    return bool(_NO_MEMORY.search(str(refusal)))


def is_failed_launch(refusal: OperatorRaised) -> bool:
    return bool(_FAILED_LAUNCH.search(str(refusal)))


def is_stated(refusal: OperatorRaised) -> bool:
    """Whether the error states a precondition."""
    on_purpose = type(refusal.__cause__) not in _ACCIDENTS or _DEMAND.search(str(refusal))
    return bool(on_purpose) and not is_failed_launch(refusal)

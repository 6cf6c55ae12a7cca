"""Replace attributes of a library for as long as a check needs it."""

from contextlib import ExitStack

_ABSENT = object()


def patch(undo: ExitStack, owner: object, **values: object) -> None:
    """Set attributes of `owner`. Closing `undo` puts back what was there."""
    for name, value in values.items():
        old = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if old is _ABSENT:
            undo.callback(delattr, owner, name)
        else:
            undo.callback(setattr, owner, name, old)

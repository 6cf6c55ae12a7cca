"""Deal groups of cases to the shards of `--shard` in turn."""

import hashlib
from collections.abc import Iterable

import pytest

GROUPS = pytest.StashKey[list[str]]()
"""These are the groups of all shards, from which a merge can tell whether shards fit together."""


def dealt(config: pytest.Config, groups: Iterable[str], shard: tuple[int, int]) -> set[str]:
    index, count = shard
    config.stash[GROUPS] = list(dict.fromkeys(groups))
    return set(config.stash[GROUPS][index - 1 :: count])


def digest(groups: list[str], selection: object) -> str:
    return hashlib.sha256(ascii([groups, selection]).encode()).hexdigest()[:16]

import re

import pytest

import opvet


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Failed sweeps save their cases here."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def found():
    """Run a sweep that must fail, and return its messages by the findings' names."""

    def run(*args, **options):
        with pytest.raises(opvet.Mismatch) as caught:
            opvet.check(*args, **options)
        messages = [finding.message for finding in caught.value.findings]
        return {re.search(r"finding (\S+),", message)[1]: message for message in messages}

    return run

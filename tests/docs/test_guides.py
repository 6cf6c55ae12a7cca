"""Each guide works when it is followed to the letter in an empty folder."""

import pytest
from docs.walk import ROOT, blocks, first_missing, follow

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_the_commands_give_the_statuses_and_the_output_that_are_shown(guide, tmp_path):
    assert any(block.language == "console" for block in blocks(guide))
    follow(guide, tmp_path)


GUIDE = """
```python
# show.py
print("wrong by 0.25 in 3 places")
```
```diff
# show.py
-print("wrong by 0.25 in 3 places")
+print("off by 0.25 in 3 places"); raise SystemExit(1)
```
```console
$ python show.py   # exits with 1
off by 1e-3 in 3 ...
```
"""


def test_a_true_guide_passes(tmp_path):
    (tmp_path / "guide.md").write_text(GUIDE)
    follow(tmp_path / "guide.md", tmp_path)
    assert "off by" in (tmp_path / "project" / "show.py").read_text()


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("# exits with 1", "", "exited with 1"),
        ("in 3 ...", "in 4 ...", "did not print"),
        ('-print("wrong', '-print("right', "must hold this once"),
    ],
)
def test_a_guide_fails_if_a_status_an_output_or_an_edit_is_untrue(old, new, error, tmp_path):
    (tmp_path / "guide.md").write_text(GUIDE.replace(old, new))
    with pytest.raises(AssertionError, match=error):
        follow(tmp_path / "guide.md", tmp_path)


def test_shown_lines_must_be_whole_and_in_order():
    assert first_missing("a\n...\nc", "a\nb\nc") is None
    assert first_missing("c\na", "a\nb\nc") == "a"
    assert first_missing("1 passed", "1 passed, 1 failed") == "1 passed"

"""opvet.toml."""

import re
from pathlib import Path

import pytest

from opvet import UsageError
from opvet.settings import Known, Ssh, section

CLEAN = "# 已知问题\n[[known]]\ncase = 'test_a'  # 算子\\\nreason = 'listed'\n"


@pytest.fixture
def read(tmp_path):
    def known(content, encoding="utf-8"):
        (tmp_path / "opvet.toml").write_bytes(content.encode(encoding))
        (tmp_path / "tests").mkdir(exist_ok=True)
        section("ssh", Ssh, tmp_path / "tests")
        return section("known", list[Known], tmp_path / "tests")

    return known


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it_gives_the_same_settings(read, encoding, newline):
    assert read(CLEAN.replace("\n", newline), encoding) == [Known("test_a", "listed")]


@pytest.mark.parametrize(
    ("content", "encoding", "words"),
    [
        (CLEAN + CLEAN.replace("reason", "resaon"), "utf-8", "known entry 2.*mean `reason`"),
        ("[[knwon]]", "utf-8", "no key `knwon`. Did you mean `known`"),
        ("[ssh]\nport = 22", "utf-8", r"\[ssh\].*no key `port`. The keys are python, folder"),
        ("[known]\ncase = 'a'", "utf-8", "at known: Expected `array`"),
        (CLEAN.replace("listed", " "), "utf-8", "entry 1.reason"),
        (CLEAN + "kind = 'gradeint'", "utf-8", "no kind `gradeint`. Did you mean `gradient`"),
        (CLEAN.replace("test_a", ""), "utf-8", "entry 1.case"),
        ("a = ", "utf-8", "Invalid value"),
        (CLEAN.replace("listed", "已知"), "gbk", "Save it as UTF-8"),
        (CLEAN, "utf-16", "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named(read, content, encoding, words):
    with pytest.raises(UsageError, match=words):
        read(content, encoding)


def test_the_manuals_example_is_sound(read):
    page = (Path(__file__).parents[1] / "docs" / "reference" / "cli.md").read_text()
    assert read(re.search(r"```toml\n(.*?)```", page, re.S)[1])

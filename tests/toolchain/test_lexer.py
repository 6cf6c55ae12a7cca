"""Comments, strings and code are told apart as a compiler tells them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import UsageError
from opvet.toolchain import lexer
from opvet.toolchain.sources import read_source, with_includes

DECOYS = st.lists(
    st.sampled_from(
        ["/*", "*/", "//", '"', "'", "\\", ")", '")', "\n", "#if 0", "TEST(A, B)", "测"]
    )
).map("".join)
CODE = ["name", "fooR", "1'000", "1e-5f", "'\"'", "'\\''", "'/'", "::", "/", "{"]


def escaped(text):
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


# Each piece is its spelling, and whether it is a token.
PIECES = st.one_of(
    st.sampled_from(CODE).map(lambda word: (word, True)),
    DECOYS.map(lambda text: (f'"{escaped(text)}"', True)),
    DECOYS.map(lambda text: (f'u8R"end({text})end"', True)),
    DECOYS.map(lambda text: (f"/*{text.replace('*/', '* /')} */", False)),
    DECOYS.map(lambda text: ("//" + text.replace("\n", "\\\n") + " \n", False)),
    DECOYS.map(lambda text: (f'\n#define TEXT \\\n "{escaped(text)}"\n', False)),
)


@given(st.lists(PIECES, min_size=5), st.sampled_from(["\n", "\r\n"]))
def test_whatever_strings_and_comments_hold_the_tokens_and_lines_are_found(pieces, line_end):
    text = " ".join(spelling for spelling, _ in pieces)
    code = lexer.without_comments(text.replace("\n", line_end).encode("utf-8-sig"))
    words = [word.encode("latin-1").decode() for word in lexer.Tokens(code).words]
    assert words == [spelling for spelling, is_token in pieces if is_token]
    assert code.count("\n") == text.count("\n")
    assert [each.word for each in lexer.directives(code)] == ["define"] * text.count("#define")
    assert "TEST" not in lexer.without_strings(code)


def test_adjacent_strings_are_joined_and_a_headers_name_is_no_string():
    code = '#include "a.h"\nf("测/" /**/ R"(x".bin)", \'"\');\n#define RUN "gen.py"\n'
    assert lexer.string_literals(lexer.without_comments(code.encode())) == ['测/x".bin', "gen.py"]


@pytest.mark.parametrize(
    ("code", "has_cases"),
    [
        ("GTEST_TEST(A, B) {}", True),
        ("TYPED_TEST_P(A, B) {}", True),
        ('auto a = R"("/*)"; TEST_F (A, B) {} /**/', True),
        ('auto a = testing::RegisterTest("A", "B");', True),
        ('auto a = "TEST(A, B)";  // TEST(C, D)', False),
        ("FRIEND_TEST(A, B);", False),
    ],
)
def test_every_way_to_define_a_case_is_seen(tmp_path, code, has_cases):
    (tmp_path / "a.cpp").write_text(code)
    assert read_source(tmp_path / "a.cpp").has_cases == has_cases


def test_includes_are_followed_where_a_compiler_would_look_and_edits_are_seen(tmp_path):
    (tmp_path / "inc").mkdir()
    files = {
        "a.cpp": '#include "b.h"\n# include <c.h>\n// #include "d.h"\nR"(\n#include "d.h"\n)";',
        "b.h": '#include "a.cpp"',
        **dict.fromkeys(["c.h", "d.h", "inc/b.h", "inc/c.h"], ""),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def found():
        paths = with_includes(tmp_path / "a.cpp", [tmp_path / "inc"])
        return [str(path.relative_to(tmp_path)) for path in paths]

    assert found() == ["a.cpp", "b.h", "inc/c.h"]
    (tmp_path / "b.h").write_text('#include "d.h"')
    assert found() == ["a.cpp", "b.h", "inc/c.h", "d.h"]
    (tmp_path / "d.h").write_text("int d;", "utf-16")
    with pytest.raises(UsageError, match="UTF-16"):
        found()

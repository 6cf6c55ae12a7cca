"""C++ is split into the declarations that a compiler sees."""

from hypothesis import given
from hypothesis import strategies as st

from opvet.toolchain.lexer import Tokens, without_comments
from opvet.toolchain.outline import outline

DECLARATIONS = {
    "plain": "int plain(int x) { return x; }",
    "braces": 'const char* braces() { return "}" R"x()" })x"; /* } */ }  // {',
    "letter": "char letter() { return 1'000 ? '}' : '\\''; }",
    "generic": "template <typename T = int, int N = (1 > 2)> auto generic(T x) -> T { return x; }",
    "Derived": "class Derived final : public Base<int>, B { Derived() : a{1}, b(2) {} int a; };",
    "lambda": "auto lambda = [](int x) { return x; };",
    "callback": "std::function<void(int)> callback{nullptr};",
    "table": "int table[2] = {1, 2};",
    "Alias": "using Alias = std::vector<int>;",
    "Colour": "enum class Colour : int { kRed };",
    "operator": "bool operator==(const A& a, const A& b) { return true; }",
    "guarded": "void guarded() try { f(); } catch (...) { g(); }",
    "REGISTER": "REGISTER(one, two)",
    "TEST_F": "TEST_F(Suite, Name) { if (x) { y(); } }",
    "branches": "#if A\nvoid branches(int) {\n#else\nvoid branches(long) {\n#endif\n}",
}


def units(code):
    text = without_comments(code.encode())
    return outline(text, Tokens(text))


@given(st.lists(st.sampled_from(list(DECLARATIONS))), st.booleans())
def test_declarations_in_any_order_are_found_with_their_names(names, nested):
    code = "\n".join(DECLARATIONS[name] for name in names)
    found = units(f"namespace a::b {{ namespace {{\n{code}\n}} }}" if nested else code)
    assert [(unit.name, unit.scope) for unit in found] == [(x, ("a", "b") * nested) for x in names]


def test_a_class_has_members_and_a_test_has_its_name():
    derived, test = units(DECLARATIONS["Derived"] + DECLARATIONS["TEST_F"])
    assert [(x.name, x.essential) for x in derived.members] == [("Derived", True), ("a", False)]
    assert test.case == "Suite.Name"


@given(st.text(alphabet="{}()[]<>;:,=#\\\"'/*\n a1", max_size=60))
def test_no_text_breaks_the_reader_or_moves_a_line(code):
    assert without_comments(code.encode()).count("\n") == code.count("\n")
    assert all(unit.first <= unit.last for unit in units(code))

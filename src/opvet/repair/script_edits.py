"""Edit a test's Python scripts, and give a compare script an exit status for its verdict."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from opvet.repair.patch import Edit, Text

_SAYS_FAILURE = re.compile(
    r"(?i)fail|error|mismatch|wrong|differ|not (match|equal)|失败|错误|不一致"
)
_TRUTHS = re.compile(r"all|any|allclose|array_equal|equal|cmp|bool")


class Script(Text):
    @cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.text.encode("latin-1"))

    def exit_statuses(self) -> Iterator[list[Edit]]:
        """Yield ways to make the script exit with 1 on a mismatch, most likely first."""
        for edits in (list(self._dropped_verdicts()), list(self._printed_failures())):
            if edits:
                yield edits

    def _dropped_verdicts(self) -> Iterator[Edit]:
        """Exit wherever a function returns a truth value that its caller at most prints."""
        judges = self._judges()
        for scope in (self.tree, *self._functions):
            for statement in _own_statements(scope):
                if not isinstance(statement, ast.Assign | ast.Expr):
                    continue
                if not (
                    isinstance(statement.value, ast.Call) and called(statement.value) in judges
                ):
                    continue
                if isinstance(statement, ast.Expr):
                    start, end = self.span(statement)
                    yield self.replace(start, end, f"if not {self.text[start:end]}:")
                    yield self.after(statement, [self.step + self._exit])
                elif isinstance(name := statement.targets[0], ast.Name):
                    yield from self._tested(name.id, statement, scope)

    def _tested(self, name: str, given: ast.stmt, scope: ast.AST) -> Iterator[Edit]:
        """Test a variable after the last statement of its block that uses it."""
        returns = (each for each in _own_statements(scope) if isinstance(each, ast.Return))
        if name.isascii() and not any(_uses(each, name) for each in returns):
            block = next(each for each in _blocks(scope) if given in each)
            last = [each for each in block if _uses(each, name)][-1]
            yield self.after(last, [f"if not {name}:", self.step + self._exit])

    def _printed_failures(self) -> Iterator[Edit]:
        """Exit at the end of each branch that prints a failure."""
        branches = (
            x for node in ast.walk(self.tree) if isinstance(node, ast.If) for x in _ifs(node)
        )
        for branch in branches:
            said = (each.value for each in branch if isinstance(each, ast.Expr))
            texts = (
                x.value for each in said for x in ast.walk(each) if isinstance(x, ast.Constant)
            )
            if any(isinstance(each, str) and _SAYS_FAILURE.search(each) for each in texts):
                if isinstance(branch[-1], ast.Return | ast.Break | ast.Continue):
                    yield self.replace(*self.span(branch[-1]), self._exit)
                elif not re.match(r"raise |(sys\.)?exit\(-?[1-9]", ast.unparse(branch[-1])):
                    yield self.after(branch[-1], [self._exit])

    def _judges(self) -> set[str]:
        """Return the names of the functions that return nothing but truth values."""
        judges: set[str] = set()
        for _ in self._functions:  # One may return another's answer.
            for function in self._functions:
                statements = list(_own_statements(function))
                results = [each.value for each in statements if isinstance(each, ast.Return)]
                if results and all(_is_truth(each, statements, judges) for each in results):
                    judges.add(function.name)
        return judges

    @cached_property
    def _functions(self) -> list[ast.FunctionDef]:
        return [each for each in ast.walk(self.tree) if isinstance(each, ast.FunctionDef)]

    @cached_property
    def _exit(self) -> str:
        imports = (x for node in self.tree.body if isinstance(node, ast.Import) for x in node.names)
        has_sys = any(each.name == "sys" and not each.asname for each in imports)
        return "sys.exit(1)" if has_sys else "raise SystemExit(1)"

    @cached_property
    def step(self) -> str:
        """One level of the script's indentation."""
        bodies = (getattr(each, "body", None) for each in self.tree.body)
        indents = (self.indent_at(self.span(body[0])[0]) for body in bodies if body)
        return next(filter(None, indents), "    ")

    def after(self, statement: ast.stmt, lines: list[str]) -> Edit:
        start, end = self.span(statement)
        return self.lines_after(end, self.indent_at(start), lines)

    def source(self, node: ast.expr) -> str:
        return self.text[slice(*self.span(node))]

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, line: int, column: int) -> int:
        """Return the byte offset of a position.

        `ast` counts columns in UTF-8, whatever the encoding.
        """
        content = self.text.encode("latin-1")
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        lines = content.splitlines(keepends=True)
        head = lines[line - 1].decode(encoding).encode()[:column].decode()
        kept = head.encode(encoding if line == 1 else encoding.removesuffix("-sig"))
        return sum(map(len, lines[: line - 1])) + len(kept)


def script_at(path: Path) -> Script | None:
    """Return the script at a path, or None if it is not valid Python."""
    script = Script(path)
    try:
        return script if script.tree else None
    except (SyntaxError, ValueError):
        return None


def called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _uses(node: ast.AST, name: str) -> bool:
    return any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(node))


def _ifs(node: ast.If) -> list[list[ast.stmt]]:
    return [each for each in (node.body, node.orelse) if each]


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """Yield the blocks of a function or a module, without those of the functions inside it."""
    for part in ("body", "orelse", "finalbody", "handlers"):
        if block := getattr(node, part, None):
            yield block
            for each in block:
                if not isinstance(each, ast.FunctionDef | ast.ClassDef):
                    yield from _blocks(each)


def _own_statements(scope: ast.AST) -> Iterator[ast.stmt]:
    return (each for block in _blocks(scope) for each in block)


def _is_truth(value: ast.expr | None, statements: list[ast.stmt], judges: set[str]) -> bool:
    match value:
        case ast.Constant(bool()) | ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
            return True
        case ast.Call():
            return called(value) in judges or bool(_TRUTHS.fullmatch(called(value)))
        case ast.Name(name):
            given = (
                x for x in statements if isinstance(x, ast.Assign) and _uses(x.targets[0], name)
            )
            return any(_is_truth(each.value, [], judges) for each in given)
    return False

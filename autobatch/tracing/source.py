"""Find the syntax tree of a function, and make sure that it is the code that was imported."""

import __future__

import ast
import dis
import functools
import linecache
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any

import gast

from autobatch.instructions import Location, UnsupportedError

# A node of gast, which ships no types.
Node = Any
# Parsing silences warnings, which only one thread at a time may do.
_SILENCING = threading.RLock()
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# Set by tools that look inside a program. It gives the tree to trace in place of a function's own.
REWRITE: ContextVar[Callable[[FunctionType, Node], Node] | None] = ContextVar(
    "autobatch_rewrite", default=None
)


def remember_source(function: FunctionType) -> str:
    """The text of the function's file, which stays cached if the file is edited later."""
    return "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))


def definition_of(code: CodeType) -> Location:
    return Location(code.co_filename, code.co_firstlineno, code.co_name)


def parse(function: FunctionType) -> Node:
    """The gast tree of a `def` or a lambda."""
    code = function.__code__
    with _SILENCING:
        tree = _find(code, remember_source(function))
        if tree is None:
            linecache.checkcache(code.co_filename)
            tree = _find(code, remember_source(function))
    if tree is not None:
        return rewrite(function, tree) if (rewrite := REWRITE.get()) else tree
    if remember_source(function):
        problem = f"the source of {code.co_name} is not the code that was imported"
        remedy = "If the file was edited, reload the module or restart Python."
    else:
        problem = f"Python kept no source for {code.co_name}"
        remedy = (
            "Define it in a file or a notebook cell, not by exec, %%time or at the bare prompt."
        )
    raise UnsupportedError(problem, remedy, definition_of(code))


@functools.lru_cache(maxsize=1024)
def _find(code: CodeType, text: str) -> Node | None:
    imports, definitions = _index(text)
    named = definitions.get(code.co_name, [])
    for statement, node in sorted(named, key=lambda x: abs(_line(x[1]) - code.co_firstlineno)):
        if isinstance(node, ast.Lambda) and not _spans(node, code):
            continue
        # Imports in the same file change the bytecode, and a notebook compiles each apart.
        for before in (imports, []):
            for candidate in _nested(_compile([*before, statement], code)):
                here = (candidate.co_name, candidate.co_firstlineno) == (code.co_name, _line(node))
                if here and _same(candidate, code, node):
                    return _mangled(gast.ast_to_gast(node), code)
    return None


@functools.lru_cache(maxsize=16)
def _index(text: str) -> tuple[list[ast.stmt], dict[str, list[tuple[ast.stmt, _Definition]]]]:
    """A file's own imports, and each definition in it with its top-level statement."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except SyntaxError:
        return [], {}
    imports: list[ast.stmt] = []
    definitions: dict[str, list[tuple[ast.stmt, _Definition]]] = {}
    waiting: list[tuple[ast.stmt, ast.AST, bool]] = [(x, x, True) for x in module.body]
    while waiting:
        statement, node, top = waiting.pop()
        if isinstance(node, _Definition):
            definitions.setdefault(getattr(node, "name", "<lambda>"), []).append((statement, node))
        elif top and isinstance(node, ast.Import | ast.ImportFrom):
            imports.insert(0, node)
        top = top and not isinstance(node, _Definition | ast.ClassDef)
        waiting += [(statement, child, top) for child in ast.iter_child_nodes(node)]
    return imports, definitions


def _mangled(tree: Node, code: CodeType) -> Node:
    """Inside a class, Python reads `__name` as `_Class__name`."""
    classes = re.sub(r"[^.]+\.<locals>\.", "", code.co_qualname).split(".")[:-1]
    for node in gast.walk(tree) if classes and classes[-1].lstrip("_") else ():
        for field in ("id", "attr"):
            if re.fullmatch(r"__.*(?<!__)", name := getattr(node, field, "")):
                setattr(node, field, f"_{classes[-1].lstrip('_')}{name}")
    return tree


def _line(node: _Definition) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _spans(node: ast.Lambda, code: CodeType) -> bool:
    """Whether this lambda, of several on a line, is the one whose body `code` evaluates."""
    body = node.body
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    inner = [x for x in ast.walk(body) if isinstance(x, ast.Lambda) and _spans(x, code)]
    return not inner and all(start <= first and last <= end for first, last in spans)


def _compile(body: list[ast.stmt], like: CodeType) -> CodeType:
    flags = like.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    body = [x for x in body if getattr(x, "module", None) != "__future__"]
    with warnings.catch_warnings(action="ignore"):
        compiled: CodeType = compile(ast.Module(body, []), like.co_filename, "exec", flags, True)
    return compiled


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _same(candidate: CodeType, code: CodeType, node: ast.AST) -> bool:
    if any("@pytest_ar" in x.co_names for x in _nested(code)):
        # pytest rewrote the assertions, so only the other lines can be compared.
        asserts = [x for x in ast.walk(node) if isinstance(x, ast.Assert)]
        skipped = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
        return _mentions(candidate, skipped) == _mentions(code, skipped)
    return _moved(candidate, code.co_firstlineno - candidate.co_firstlineno) == code


def _moved(code: CodeType, lines: int) -> CodeType:
    constants = tuple(_moved(x, lines) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_firstlineno=code.co_firstlineno + lines, co_consts=constants)


def _mentions(code: CodeType, skipped: set[int]) -> set[tuple[object, str]]:
    """The names, constants and operators in `code`, each with its place."""
    return {
        (x.positions, x.argrepr)
        for x in dis.get_instructions(code)
        if x.positions and x.positions.lineno not in skipped and x.opcode not in dis.hasjrel
        if x.argrepr and x.argval is not None and not isinstance(x.argval, CodeType)
    }

"""Turn the text of a rule into an expression tree, or say which part is outside the grammar.

The text is parsed by `ast` and never run. Whatever it says about a category becomes a `Lookup` on
the category's codes, so that the tree holds only numbers.
"""

from __future__ import annotations

import ast
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._rules.expression import (
    COMPARISONS,
    FUNCTIONS_OF_ONE,
    Apply,
    Column,
    Constant,
    Expression,
    Lookup,
    Node,
    columns_in,
)
from cf_fairness_plugin._rules.words import expression_words
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.fields import Field, Number
from cf_fairness_plugin._table.labels import meaning, misspelt, positions

MAX_LENGTH, MAX_DEPTH = 20_000, 200

# Python lacks backticks and `@`, and binds `&` and `|` tighter than `DataFrame.eval` does. Lines
# are joined, so a comment is taken out first, or it would hide the lines after it.
_FOREIGN = re.compile(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]*)`|@(?=before\b)|[&|\n\r]|#[^\n\r]*"""
)
_NAMED = re.compile(r"_quoted_([0-9a-f]*)_")
_BEFORE = "_at_before"
_IN_PYTHON = {"&": " and ", "|": " or ", "@": "_at_", "\n": " ", "\r": " ", "#": ""}
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.And: "and",
    ast.Or: "or",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.In: "==",
    ast.NotIn: "!=",
}
_TRUTHS = (*COMPARISONS, "and", "or", "not", "isna")
_GRAMMAR = (
    "Text may have columns, numbers, quoted labels, arithmetic, comparisons, in, and, or, not, "
    "functions such as abs, log, min and max, and the methods isna, notna, isin and map."
)


def parse_condition(
    argument: str, given: str | Callable[..., Any], codec: Codec, *, trained: bool = True
) -> Expression:
    """An expression that is true, false or unknown for each point.

    A codec that is not `trained` was made of a few rows, which may lack most of a column's labels.
    """
    return _parsed(Expression(_named(argument, given), given, codec, None), trained)


def parse_formula(
    argument: str, given: str | Callable[..., Any], codec: Codec, feature: int
) -> Expression:
    """An expression that gives the encoded values of a feature."""
    return _parsed(Expression(_named(argument, given), given, codec, None, feature))


def recoded(expression: Expression, codec: Codec) -> Expression:
    """The same expression for a codec that may have more categories."""
    return expression if codec is expression.codec else _parsed(replace(expression, codec=codec))


def check_syntax(argument: str, text: str) -> None:
    """Refuse text that cannot be parsed, before its columns are known."""
    _syntax_tree(_named(argument, text), text)


def _parsed(expression: Expression, trained: bool = True) -> Expression:
    text, gives = expression.given, expression.gives
    if not isinstance(text, str):
        return expression
    parser = _Parser(expression.argument, expression.codec, trained)
    tree = parser.condition(text) if gives is None else parser.formula(text, gives)
    return replace(expression, tree=tree)


def _named(argument: str, given: str | Callable[..., Any]) -> str:
    words = _short(expression_words(given))
    return f"{argument} ({words!r})" if isinstance(given, str) else f"{argument} ({words})"


def _short(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:97]}..."


@lru_cache(maxsize=256)
def _syntax_tree(argument: str, text: str) -> ast.expr:
    def in_python(match: re.Match[str]) -> str:
        if match[1] is not None:
            return f" _quoted_{match[1].encode(errors='replace').hex()}_ "
        return _IN_PYTHON.get(match[0][0], match[0])

    too_large = InputError(
        f"{argument} is too long or too deeply nested. The limits are {MAX_LENGTH:,} characters "
        f"and {MAX_DEPTH} levels. Split it into several rules."
    )
    if len(text) > MAX_LENGTH:
        raise too_large
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_FOREIGN.sub(in_python, text).strip(), mode="eval").body
    except (RecursionError, MemoryError):
        raise too_large from None
    except (SyntaxError, ValueError) as error:
        raise InputError(
            f"{argument} cannot be worked out: {getattr(error, 'msg', error)}. Give one "
            "expression, write == to compare, and put backticks around a name with spaces. "
            "Only @before may follow an @."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise too_large


@dataclass(frozen=True)
class _Labels:
    """A part whose values are labels. `codes` gives their positions in `labels`."""

    codes: Node
    labels: tuple[Any, ...]
    order: tuple[Any, ...] = ()
    """The labels that have a rank, lowest first."""

    def mapped(self, values: Any) -> Node:
        """A node that gives one of `values` for each label."""
        if isinstance(self.codes, Constant):
            return Constant(float(values[0]))
        if isinstance(self.codes, Lookup):
            own = [np.nan if np.isnan(at) else float(values[int(at)]) for at in self.codes.values]
            return replace(self.codes, values=tuple(own))
        return Lookup(self.codes, tuple(map(float, range(len(values)))), tuple(map(float, values)))

    def placed_in(self, known: Sequence[Any]) -> Any:
        """Each label's position in `known`, or NaN."""
        found = positions(pd.Series(self.labels, dtype=object), known)
        return np.where(found < 0, np.nan, found)

    @property
    def numbers(self) -> list[float] | None:
        """The labels as numbers, if that is what the ranked ones, or else all of them, are."""
        if any(isinstance(meaning(label), str) for label in self.order or self.labels):
            return None
        return [np.nan if isinstance(said := meaning(one), str) else said for one in self.labels]


@dataclass(frozen=True)
class _Parser:
    argument: str
    codec: Codec
    trained: bool = True

    def condition(self, text: str) -> Node:
        syntax = _syntax_tree(self.argument, text)
        node = self._number(syntax)
        if not self._is_flag(node):
            raise InputError(
                f"{self.argument} gives numbers, and not true or false. "
                "Write a comparison, such as 'loan <= price'."
            )
        return _truth(node)

    def formula(self, text: str, feature: int) -> Node:
        node = self._encoded(_syntax_tree(self.argument, text), self.codec.fields[feature])
        if any(column.before for column in columns_in(node)):
            raise InputError(
                f"{self.argument} has @before, but a derived column follows its own row. "
                "Use rules.require to compare with the person's row."
            )
        return node

    def _is_flag(self, node: Node) -> bool:
        if isinstance(node, Column):
            return self.codec.fields[node.feature].is_flag
        return _is_truth(node)

    def _encoded(self, syntax: ast.expr, field: Field) -> Node:
        if isinstance(field, Number):
            return self._number(syntax)
        if isinstance(part := self._part(syntax), _Labels):
            return part.mapped(part.placed_in(field.labels))
        said = {meaning(label): float(code) for code, label in enumerate(field.labels)}
        keys = sorted(key for key in said if not isinstance(key, str))
        return Lookup(part, tuple(keys), tuple(said[key] for key in keys))

    def _part(self, syntax: ast.expr) -> Node | _Labels:
        match syntax:
            case ast.Constant(str(text)):
                return _Labels(Constant(0), (text,))
            case ast.Constant(int() | float() as number) if abs(number) < 1e308:
                return Constant(float(number))
            case ast.Name("inf") if "inf" not in self.codec.columns:
                return Constant(np.inf)
            case ast.Name(name):
                return self._column(name, before=False)
            case ast.Attribute(ast.Name(owner), name) if owner == _BEFORE:
                return self._column(name, before=True)
            case ast.Subscript(ast.Name(owner), ast.Constant(key)) if owner == _BEFORE:
                return self._column(str(key), before=True)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return Apply("not", (_truth(self._number(operand)),))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._number(operand)
            case ast.UnaryOp(ast.USub(), operand):
                node = self._number(operand)
                return (
                    Constant(-node.value) if isinstance(node, Constant) else Apply("neg", (node,))
                )
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _joined(_OPERATORS[type(operator)], self._number(left), self._number(right))
            case ast.BoolOp(connective, operands):
                truths = (_truth(self._number(operand)) for operand in operands)
                return _joined(_OPERATORS[type(connective)], *truths)
            case ast.Compare(left, tests, others) if all(type(one) in _OPERATORS for one in tests):
                sides = zip(tests, pairwise([left, *others]), strict=True)
                return _joined("and", *(self._comparison(test, *pair) for test, pair in sides))
            case ast.Call(ast.Name(name), operands, []) if _takes(name, len(operands)):
                return Apply(name, tuple(map(self._number, operands)))
            case ast.Call(ast.Attribute(owner, "isna" | "notna" as method), [], []):
                part = self._part(owner)
                absent = Apply("isna", (part.codes if isinstance(part, _Labels) else part,))
                return absent if method == "isna" else Apply("not", (absent,))
            case ast.Call(ast.Attribute(owner, "isin"), [listed], []):
                return self._comparison(ast.In(), owner, listed)
            case ast.Call(ast.Attribute(owner, "map"), [ast.Dict() as table], []):
                return self._mapping(self._part(owner), table)
        raise self._refusal(syntax, f"which is outside the grammar. {_GRAMMAR}")

    def _number(self, syntax: ast.expr) -> Node:
        return self._as_number(self._part(syntax), syntax)

    def _as_number(self, part: Node | _Labels, syntax: ast.expr) -> Node:
        if not isinstance(part, _Labels):
            return part
        if (numbers := part.numbers) is None:
            raise self._refusal(
                syntax, "which is not a number. Compare a category with a quoted label."
            )
        return part.mapped(numbers)

    def _column(self, name: str, *, before: bool) -> Node | _Labels:
        if quoted := _NAMED.fullmatch(name):
            name = bytes.fromhex(quoted[1]).decode()
        # Python reads an unquoted name in its NFKC form.
        known = {unicodedata.normalize("NFKC", str(one)): one for one in self.codec.columns}
        known |= {str(one): one for one in self.codec.columns}
        if name not in known:
            raise InputError(
                f"{self.argument} names {name.replace('_at_', '@', 1)!r}, which is not a feature. "
                f"{suggestion(name, self.codec.columns)}"
            )
        j = next(j for j, field in enumerate(self.codec.fields) if known[name] in field.columns)
        column, field = Column(j, before), self.codec.fields[j]
        if isinstance(field, Number):
            return column
        if isinstance(field, Category):
            return _Labels(column, field.labels, field.order)
        return _Labels(column, field.labels).mapped([one == known[name] for one in field.labels])

    def _comparison(self, test: ast.cmpop, left: ast.expr, right: ast.expr) -> Node:
        operation = _OPERATORS[type(test)]
        if isinstance(right, ast.List | ast.Tuple | ast.Set) and operation in ("==", "!="):
            tests = [self._comparison(ast.Eq(), left, one) for one in right.elts]
            among = _joined("or", *tests) if tests else Constant(0)
            return among if operation == "==" else Apply("not", (among,))
        if isinstance(test, ast.In | ast.NotIn):
            raise self._refusal(right, "after `in`. Give a list in square brackets.")
        match left:
            case ast.UnaryOp(ast.Invert(), operand) if not self._is_flag(self._number(operand)):
                raise self._refusal(
                    left, "where ~ applies before the comparison. Write ~(a > b) or not a > b."
                )
        parts = [self._part(left), self._part(right)]
        labelled = [part for part in parts if isinstance(part, _Labels)]
        # Texts that read as one number, such as "01" and "1", may still be different labels.
        by_label = len(labelled) == 2 and operation in ("==", "!=")
        if not by_label and all(part.numbers is not None for part in labelled):
            return Apply(operation, tuple(map(self._as_number, parts, (left, right))))
        one, other = map(self._as_labels, parts, (left, right))
        if operation in ("==", "!="):
            return self._equality(operation, one, other)
        if not (order := one.order or other.order):
            way_out = "Give its order in rules.ordinal, or make" if self.trained else "Make"
            raise self._refusal(
                left, f"a category with no order. {way_out} it an ordered pandas Categorical."
            )
        ranks = [side.mapped(side.placed_in(order)) for side in (one, other)]
        for rank, side, syntax in zip(ranks, (one, other), (left, right), strict=True):
            if isinstance(rank, Constant) and np.isnan(rank.value):
                raise self._refusal(
                    syntax, f"which has no rank. {suggestion(side.labels[0], order)}"
                )
        return Apply(operation, tuple(ranks))

    def _as_labels(self, part: Node | _Labels, syntax: ast.expr) -> _Labels:
        if isinstance(part, Constant):
            return _Labels(Constant(0), (part.value,))
        if not isinstance(part, _Labels):
            raise self._refusal(
                syntax, "a number, where the other side is text. Compare like with like."
            )
        return part

    def _equality(self, operation: str, one: _Labels, other: _Labels) -> Node:
        if isinstance(one.codes, Constant):
            one, other = other, one
        codes = np.nan_to_num(other.placed_in(one.labels), nan=-1)
        if not isinstance(other.codes, Constant):
            return Apply(operation, (one.codes, other.mapped(codes)))
        # A label that training lacks is allowed, since a rule may be the reason that it does.
        # A number is not, where every label is a word: `late == 1` would never hold for "yes".
        is_unlike = not isinstance(other.labels[0], str) and all(
            isinstance(meaning(label), str) for label in one.labels
        )
        if is_unlike and self.trained and one.labels:
            raise InputError(
                f"{self.argument} compares text with a number or a truth. Give a quoted label. "
                f"{suggestion('', one.labels)}"
            )
        if codes[0] < 0 and misspelt(other.labels, one.labels):
            hint = suggestion(other.labels[0], one.labels)
            raise InputError(f"{self.argument} has the label {other.labels[0]!r}. {hint}")
        return one.mapped(COMPARISONS[operation](np.arange(len(one.labels)), codes[0]))

    def _mapping(self, part: Node | _Labels, syntax: ast.Dict) -> _Labels:
        try:
            table = ast.literal_eval(syntax)
        except (ValueError, TypeError):
            table = {}
        if not table or not all(
            isinstance(v, str | int | float) for v in [*table, *table.values()]
        ):
            raise self._refusal(syntax, "in map. Give a dict of labels or numbers.")
        results = _Labels(Constant(0), tuple(table.values()))
        if isinstance(part, _Labels):
            return replace(results, codes=part.mapped(part.placed_in(list(table))))
        if any(isinstance(key, str) for key in table):
            raise self._refusal(syntax, "in the map of a number. Give numbers as its keys.")
        keys = sorted((float(key), float(at)) for at, key in enumerate(table))
        return replace(results, codes=Lookup(part, *zip(*keys, strict=True)))

    def _refusal(self, syntax: ast.AST, why: str) -> InputError:
        text = _NAMED.sub(lambda name: f"`{bytes.fromhex(name[1]).decode()}`", ast.unparse(syntax))
        part = _short(text.replace(_BEFORE, "@before"))
        return InputError(f"{self.argument} has {part!r}, {why}")


def _takes(function: str, count: int) -> bool:
    if function in ("min", "max"):
        return count >= 2
    return count == 2 if function == "arctan2" else function in FUNCTIONS_OF_ONE and count == 1


def _joined(operation: str, *operands: Node) -> Node:
    """One node for a whole chain, such as `a + b + c`, so that the tree stays shallow."""
    first, *rest = operands
    if not rest:
        return first
    if isinstance(first, Apply) and first.operation == operation in ("+", "*", "and", "or"):
        return Apply(operation, (*first.operands, *rest))
    return Apply(operation, operands)


def _is_truth(node: Node) -> bool:
    if isinstance(node, Lookup):
        return all(value in (0, 1) or np.isnan(value) for value in node.values)
    if isinstance(node, Constant):
        return node.value in (0, 1)
    return isinstance(node, Apply) and node.operation in _TRUTHS


def _truth(node: Node) -> Node:
    """A number is true unless it is zero."""
    return node if _is_truth(node) else Apply("!=", (node, Constant(0)))

"""Finds the mistakes in a query before any server sees it."""

import json
import re
from functools import lru_cache

import promql_parser

from tidebook.domain.observations import printable

# A comment, or a string in any of PromQL's three kinds of quotes.
_TEXT = re.compile(r"""#[^\n]*|`[^`]*`|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
# Go's regular expressions have these, and the parser's do not: \Q, an octal escape, and [ within a class.
_ONLY_IN_GO = re.compile(r"\\[Q0-7]|\[[^\]]*\[")
# What some version of Prometheus accepts and the parser does not, and something of the same type that it does.
_STAND_INS = (
    (re.compile(r"\bholt_winters(?=\s*\()"), "double_exponential_smoothing"),
    # Digits in groups, such as 1_000.
    (re.compile(r"(?<=\d)_(?=\d)"), ""),
    (re.compile(r"\boffset\s+-?0+(ms|[smhdwy])?(?![\w.])", re.IGNORECASE), ""),
    # Arithmetic in a range, such as [2 * 5m].
    (re.compile(r"(?<=\[)[\dsmhdwy.() ]+(?:[-+*/%^][\dsmhdwy.() ]+)+(?=[\]:])"), "1m"),
)


# A cluster's resources are read again whenever one of their pods changes.
@lru_cache(maxsize=16_384)
def mistake(query: str) -> str:
    """Why the query cannot give a number, or nothing if it can."""
    plain = _TEXT.sub(_plain_text, query)
    for pattern, stand_in in _STAND_INS:
        plain = pattern.sub(stand_in, plain)
    try:
        expression = promql_parser.parse(plain)
    except (ValueError, OverflowError) as error:
        return f"it is not valid PromQL: {printable(error, 200)}"
    while isinstance(expression, promql_parser.ParenExpr):
        expression = expression.expr
    if isinstance(expression, promql_parser.MatrixSelector | promql_parser.SubqueryExpr):
        return "it gives a range of values. Make one number of them, as sum(rate(...)) does"
    if isinstance(expression, promql_parser.StringLiteral):
        return "it is a string, and not a number. It may have one pair of quotes too many"
    return ""


def _plain_text(match: re.Match[str]) -> str:
    text = match[0]
    if text.startswith("#"):
        return ""
    if _ONLY_IN_GO.search(text):
        return '"text"'
    # The parser looks for escapes between backquotes too, where PromQL has none.
    return json.dumps(text[1:-1], ensure_ascii=False) if text.startswith("`") else text

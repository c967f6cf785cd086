"""Finds the mistakes in a query before any server sees it."""

import json
import re
from functools import lru_cache

import promql_parser

from tidebook.domain.observations import printable

# A comment, or a string in any of PromQL's three kinds of quotes.
_TEXT = re.compile(r"""#[^\n]*|`[^`]*`|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
# Strings left to the server. The parser's regular expressions lack Go's \Q, octal escapes and [ within a class.
# And it compiles each, which for a query full of \pL{99} takes seconds.
_UNCHECKED = re.compile(r"\\[Q0-7pP]|\[[^\]]*\[|\{\d")
# What some version of Prometheus accepts and the parser does not, and something of the same type that it does.
_STAND_INS = (
    (re.compile(r"\bholt_winters(?=\s*\()"), "double_exponential_smoothing"),
    # Digits in groups, such as 1_000.
    (re.compile(r"(?<=\d)_(?=\d)"), ""),
    (re.compile(r"\boffset\s+-?0+(ms|[smhdwy])?(?![\w.])", re.IGNORECASE), ""),
    # Arithmetic in a range, such as [2 * 5m].
    (re.compile(r"(?<=\[)[\dsmhdwy.() ]+(?:[-+*/%^][\dsmhdwy.() ]+)+(?=[\]:])"), "1m"),
    # The parser accepts a run of signs, but its time grows with the square of their number.
    (re.compile(r"(?:[-+]\s*){3,}"), "-"),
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
    except BaseException as error:
        # It panics at a duration such as NaN. That is no Exception, and its class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return "it is not valid PromQL"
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
    if _UNCHECKED.search(text):
        return '"text"'
    # The parser looks for escapes between backquotes too, where PromQL has none.
    return json.dumps(text[1:-1], ensure_ascii=False) if text.startswith("`") else text


def is_selector(text: str) -> bool:
    return not mistake(text) and not re.search(r"[{}]", _TEXT.sub("", text).partition("{")[2].removesuffix("}"))

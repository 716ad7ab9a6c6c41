"""The plugin regex against ONNX Runtime, which uses RE2."""

import numpy as np
import pytest

import ferrule
from support import check_op, run_node

TEXTS = np.array(
    ["", "a", "ab", "abab", "Größe", "a\n", "two  words, or three", "x@y.org", "日本語 text", "1.5"], object
)


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "a|ab",
        "(ab)*",
        "a*?b?",
        "a$",
        "(?s)a.",
        ".*",
        r"\pL+",
        r"\w+",
        r"(?i)GRÖ.E",
        r"[^@]+@\w+\.(com|org)",
        r"(?P<n>\d)[[:punct:]]\d",
        r"\p{Han}{3}\s.+",
    ],
)
def test_full_match(pattern):
    check_op("RegexFullMatch", TEXTS.reshape(2, 5), pattern=pattern)


def test_a_pattern_that_would_backtrack_for_ever_is_quick():
    check_op("RegexFullMatch", np.array(["a" * 200 + "!"], object), pattern="(a|aa)*(a+)+b")


def test_text_that_is_not_utf8_matches_nothing():
    assert run_node("RegexFullMatch", np.array([b"a\xff"], object), pattern=".*")[0].tolist() == [False]


@pytest.mark.parametrize(("pattern", "message"), [("a(", "is wrong at byte 2"), (r"(a)\1", "has a back reference")])
def test_a_wrong_pattern_is_an_error(pattern, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=f"the_node.*{message}"):
        run_node("RegexFullMatch", TEXTS, pattern=pattern)


@pytest.mark.parametrize(
    "rule",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": "a|ab|[^ ]"},
        {"tokenexp": "."},
        {"separators": [""]},
        {"separators": [" ", "[,.]", "ö"]},
    ],
)
@pytest.mark.parametrize(("mark", "least"), [(0, 1), (1, 1), (0, 2)])
def test_tokenizer(rule, mark, least):
    if least > 1 and rule in ({"tokenexp": "."}, {"separators": [""]}):
        least = 1  # ONNX Runtime allows no other for single characters.
    for texts in (TEXTS, TEXTS.reshape(5, 2)):
        check_op("com.microsoft::Tokenizer", texts, mark=mark, mincharnum=least, pad_value="#", **rule)

"""The ops on strings and tokens."""

import itertools

import numpy as np
import pytest

import ferrule
from support import check_op, run_node


def strings(values):
    return np.array(values, object)


@pytest.mark.parametrize("shapes", [((), ()), ((2, 1), (3,)), ((0, 2), (1,))])
def test_string_concat_broadcasts(rng, shapes):
    a, b = (strings(rng.choice(["", "a", "ßç", "日本"], shape)) for shape in shapes)
    check_op("StringConcat", a, b, reference=[strings(a + b)])


@pytest.mark.parametrize("delimiter", [None, " ", "ab"])
@pytest.mark.parametrize("maxsplit", [None, 0, 2])
def test_string_split_is_pythons(rng, delimiter, maxsplit):
    texts = ["".join(rng.choice(list("ab \té"), size)) for size in range(24)]
    rows = [text.split(delimiter, -1 if maxsplit is None else maxsplit) for text in texts]
    padded = strings(list(itertools.zip_longest(*rows, fillvalue=""))).T
    expected = [padded, np.array([len(row) for row in rows])]
    check_op("StringSplit", strings(texts), delimiter=delimiter, maxsplit=maxsplit, outputs=2, reference=expected)


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"case_change_action": "UPPER"}, ["ÉTÉ", "", "ПРИВЕТ", "Ⱥ日"]),
        ({"case_change_action": "LOWER", "stopwords": ["привет"]}, ["été", "", "ⱥ日"]),
        ({"stopwords": ["été", "Привет"], "is_case_sensitive": 1}, ["Été", "", "Ⱥ日"]),
    ],
)
def test_string_normalizer_knows_case_beyond_ascii(attrs, expected):
    check_op("StringNormalizer", strings([["Été", "", "Привет", "Ⱥ日"]]), reference=[strings([expected])], **attrs)


NGRAMS = {
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
    "ngram_counts": [0, 2, 8],
    "ngram_indexes": [6, 0, 3, 1, 2, 5, 4],
}
POOL = [0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 2, 2, 1]


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("shortest", [1, 2, 3])
def test_tf_idf_counts_numbers_and_strings(rng, mode, shortest):
    tokens = rng.integers(0, 4, (3, 40))
    attrs = NGRAMS | {"mode": mode, "min_gram_length": shortest, "weights": list(rng.random(7))}
    expected = check_op("TfIdfVectorizer", tokens, pool_int64s=POOL, **attrs)
    words = strings(tokens.astype(str))
    check_op("TfIdfVectorizer", words, pool_strings=list(map(str, POOL)), reference=expected, **attrs)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"ngram_counts": [0, 99]}, "increasing places"),
        ({"ngram_counts": [0, 1]}, "2 tokens each"),
        ({"ngram_indexes": [0, 1]}, "more n-grams"),
        ({"ngram_indexes": [-1] * 7}, "none negative"),
        ({"weights": [1.0]}, "too few"),
        ({"pool_int64s": None}, "needs pool_int64s"),
    ],
)
def test_a_malformed_pool_is_an_error(attrs, message):
    with pytest.raises(ferrule.Error, match=message):
        run_node("TfIdfVectorizer", np.arange(4), **NGRAMS | {"mode": "TFIDF", "pool_int64s": POOL} | attrs)


@pytest.mark.parametrize(
    ("locale", "action", "expected"),
    [("tr_TR.UTF-8", "UPPER", "\u0130\u0130II"), ("az", "LOWER", "ii\u0131\u0131"), ("en_US", "UPPER", "I\u0130II")],
)
def test_string_normalizer_knows_the_turkish_i(locale, action, expected):
    attrs = {"locale": locale, "case_change_action": action, "reference": [strings([expected])]}
    check_op("StringNormalizer", strings(["i\u0130\u0131I"]), **attrs)

"""The records of scikit-learn's bags of words. They have no witness, so that opening a file matches no pattern."""

from typing import Any

import numpy as np
from sklearn.feature_extraction import text

from mercer._exchange.records.record import AnyRecord, Fields, Keys, need
from mercer._exchange.records.scikit.step import Step, prime

# `input` is left out: a file must not turn a user's texts into names of files to read.
_WORDS = (
    "encoding decode_error strip_accents lowercase preprocessor tokenizer stop_words token_pattern ngram_range "
    "analyzer max_df min_df max_features vocabulary binary dtype"
)
_WEIGHTS = "norm use_idf smooth_idf sublinear_tf"


def _write(step: Any) -> Fields:
    terms = {"terms": step.get_feature_names_out().tolist()}
    return terms | ({"idf": step.idf_} if getattr(step, "use_idf", False) else {})


def _rebuild(step: Any, state: Fields) -> None:
    need(isinstance(terms := state["terms"], list) and all(isinstance(term, str) for term in terms), "a vocabulary")
    prime(step, [""], vocabulary=terms, analyzer=str.split, max_df=1.0, min_df=1)
    if getattr(step, "use_idf", False):
        need(isinstance(state["idf"], np.ndarray) and state["idf"].shape == (len(terms),), "idf_")
        step.idf_ = state["idf"]


_STEPS = [
    Step("CountVectorizer", text.CountVectorizer, _WORDS, Keys("fixed_vocabulary_ terms"), _write, _rebuild, None),
    Step(
        "TfidfVectorizer",
        text.TfidfVectorizer,
        f"{_WORDS} {_WEIGHTS}",
        Keys("fixed_vocabulary_ terms", "idf"),
        _write,
        _rebuild,
        None,
    ),
    Step("TfidfTransformer", text.TfidfTransformer, _WEIGHTS, Keys("", "idf_")),
]
RECORDS: list[AnyRecord] = [*map(Step.record, _STEPS)]

"""Pipelines of each step that both a model file and an ONNX graph can hold, with rows to try them on."""

import re

import numpy as np
import pandas as pd
from sklearn import compose, decomposition, feature_selection, impute
from sklearn import preprocessing as pp
from sklearn.pipeline import FeatureUnion, make_pipeline

import mercer


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n_rows),
            "income": np.where(rng.random(n_rows) < 0.2, np.nan, rng.lognormal(10, 1, n_rows)),
            "rooms": rng.integers(1, 5, n_rows),
            "city": rng.choice(np.array(["Oslo", "Bern", "Köln", "Riga", np.nan], object), n_rows, p=SHARES),
            "plan": rng.choice(["basic", "pro"], n_rows),
            "owns": rng.random(n_rows) < 0.5,
        }
    )
    return frame, (frame.age / 10 + frame.rooms + (frame.city == "Oslo") + rng.random(n_rows)).to_numpy()


SHARES = [0.4, 0.3, 0.06, 0.06, 0.18]
FRAME, TARGET = table(120, 0)
NEW = table(60, 1)[0]
UNSEEN = NEW.assign(city=NEW.city.mask(NEW.index < 5, "Rome"), rooms=NEW.rooms.mask(NEW.index > 55, 9))
LABELS = np.array(["low", "mid", "high"])[np.argsort(np.argsort(TARGET)) // 40]
X, NEW_X = (np.column_stack([each.age, each.rooms, each.age**2 % 7 + 1]) for each in (FRAME, NEW))

NUMERIC = [
    pp.StandardScaler(),
    pp.StandardScaler(with_mean=False),
    pp.StandardScaler(with_mean=False, with_std=False),
    pp.MinMaxScaler((-1, 2), clip=True),
    pp.MaxAbsScaler(),
    pp.RobustScaler(with_centering=False, unit_variance=True),
    *(pp.Normalizer(norm) for norm in ("l1", "l2", "max")),
    pp.Binarizer(threshold=3),
    pp.QuantileTransformer(n_quantiles=32),
    pp.QuantileTransformer(n_quantiles=50, output_distribution="normal"),
    make_pipeline(pp.StandardScaler(), pp.PowerTransformer()),
    pp.PowerTransformer("box-cox", standardize=False),
    pp.PolynomialFeatures((2, 3), include_bias=False),
    pp.PolynomialFeatures(interaction_only=True),
    *(pp.KBinsDiscretizer(4, encode=encode, strategy="uniform") for encode in ("onehot", "ordinal")),
    *(pp.FunctionTransformer(each) for each in (np.log1p, np.sqrt, np.cos, np.arcsinh, np.cbrt, np.log10, None)),
    decomposition.PCA(2, whiten=True),
    decomposition.TruncatedSVD(2, random_state=0),
    feature_selection.VarianceThreshold(2),
    feature_selection.SelectKBest(feature_selection.f_regression, k=2),
    FeatureUnion(
        [("a", pp.MinMaxScaler()), ("b", "passthrough"), ("c", "drop")], transformer_weights={"a": 3, "b": 0.1}
    ),
    compose.make_column_transformer((pp.StandardScaler(), [-1]), (pp.OneHotEncoder(), [1]), remainder="passthrough"),
    make_pipeline(pp.StandardScaler(), mercer.Nystroem(n_components=10, random_state=0)),
]


def on(columns, step, **options):
    return compose.ColumnTransformer([("it", step, columns), ("age", pp.StandardScaler(), ["age"])], **options)


#: Each with rows that it takes.
TABULAR = [
    (on(["city", "plan", "rooms", "owns"], pp.OneHotEncoder()), NEW),
    (on(["city", "rooms"], pp.OneHotEncoder(handle_unknown="ignore", dtype=np.float32)), UNSEEN),
    (on(["city", "plan"], pp.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=15)), UNSEEN),
    (on(["city", "plan", "rooms"], pp.OneHotEncoder(drop="if_binary", max_categories=2, sparse_output=False)), NEW),
    (on(["city", "plan"], pp.OneHotEncoder(drop=["Oslo", "pro"], min_frequency=15)), NEW),
    (on(["city", "rooms"], pp.OneHotEncoder(drop="first", min_frequency=40)), NEW),
    (on(["plan"], pp.OneHotEncoder(categories=[["pro", "free", "basic"]])), NEW),
    (on(["city", "rooms"], pp.OrdinalEncoder(encoded_missing_value=-2, min_frequency=15)), NEW),
    (
        on(["city"], pp.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=7)),
        UNSEEN,
    ),
    (on(["city", "rooms"], pp.TargetEncoder(cv=2)), UNSEEN),
    (on(["income", "rooms"], impute.SimpleImputer(strategy="median", add_indicator=True)), NEW),
    (on(["rooms"], impute.SimpleImputer(missing_values=1, strategy="most_frequent")), NEW),
    (on(["income"], impute.MissingIndicator()), NEW),
    (
        on(
            ["city", "rooms", "plan"],
            make_pipeline(impute.SimpleImputer(strategy="most_frequent", add_indicator=True), pp.OneHotEncoder()),
        ),
        NEW,
    ),
    (on(["city"], make_pipeline(impute.SimpleImputer(strategy="constant"), pp.OrdinalEncoder())), NEW),
    (on(compose.make_column_selector(dtype_exclude=[np.number, bool]), pp.OneHotEncoder()), NEW),
    (on(FRAME.columns[3:5].astype(object), pp.OneHotEncoder(), sparse_threshold=1), NEW),
    (on(slice("city", "plan"), pp.OneHotEncoder(), transformer_weights={"it": 0.5}), NEW),
    (on(slice(2, 3), "passthrough"), NEW),
    (on([], pp.OneHotEncoder()), NEW),
    (on(np.array([False, True, False, True, True, False]), "drop", remainder=pp.MinMaxScaler()), NEW),
    (on(FRAME.dtypes != "int64", "drop", remainder="passthrough"), NEW),
    (
        make_pipeline(
            on(["income"], impute.SimpleImputer(), remainder="passthrough", verbose_feature_names_out=False),
            compose.make_column_transformer(
                (pp.OneHotEncoder(sparse_output=False), ["plan"]), ("passthrough", ["age"])
            ),
        ).set_output(transform="pandas"),
        NEW,
    ),
]
TARGETS = [
    {},
    {"func": np.log, "inverse_func": np.exp},
    {"func": np.log1p, "inverse_func": np.expm1},
    {"transformer": pp.StandardScaler()},
    {"transformer": make_pipeline(pp.MinMaxScaler((-1, 1)), pp.PowerTransformer())},
    {"transformer": pp.PowerTransformer("box-cox")},
    {"transformer": pp.QuantileTransformer(n_quantiles=20, output_distribution="normal")},
]


def name_of(value):
    return "" if isinstance(value, pd.DataFrame) else " ".join(re.sub(" at 0x[0-9a-f]+", "", repr(value)).split())[:70]

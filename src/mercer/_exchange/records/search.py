"""The records of the searches, and of the splitters of scikit-learn's that they may hold."""

from functools import partial

import sklearn.model_selection as splitters
from sklearn.metrics import check_scoring

from mercer._estimators.search.estimators import SVCCV, SVRCV
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR
from mercer._exchange.records import checks
from mercer._exchange.records.estimator import estimator_record
from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, by_arguments, need

_PARAMETERS = (
    "Cs gammas cv scoring kernel degree coef0 shrinking tol cache_size verbose max_iter device n_jobs max_time"
)
_FITTED = Keys(
    "best_estimator_ best_index_ best_params_ best_score_ cv_results_ n_splits_ refit_time_ n_iter_", checks.FEATURES
)


def _read(base: type, search: SVCCV | SVRCV, state: Fields) -> None:
    need(isinstance(state["best_estimator_"], base), "best_estimator_")
    search.scorer_ = check_scoring(state["best_estimator_"], search.scoring)


def _repeated(name: str, kind: type[splitters.RepeatedKFold]) -> AnyRecord:
    def write(splitter: splitters.RepeatedKFold) -> Fields:
        n_splits = splitter.get_n_splits() // splitter.n_repeats
        return {"n_splits": n_splits, "n_repeats": splitter.n_repeats, "random_state": splitter.random_state}

    return Record(name, kind, Keys("n_splits n_repeats random_state"), write, lambda fields: kind(**fields))


RECORDS: list[AnyRecord] = [
    estimator_record(
        "SVCCV",
        SVCCV,
        Keys(
            f"{_PARAMETERS} probability class_weight decision_function_shape break_ties random_state multi_class "
            "fit_intercept"
        ),
        _FITTED,
        finish_reading=partial(_read, SVC),
    ),
    estimator_record("SVRCV", SVRCV, Keys(f"{_PARAMETERS} epsilons"), _FITTED, finish_reading=partial(_read, SVR)),
    by_arguments("splitter.GroupKFold", splitters.GroupKFold, "n_splits shuffle random_state"),
    by_arguments(
        "splitter.GroupShuffleSplit", splitters.GroupShuffleSplit, "n_splits test_size train_size random_state"
    ),
    by_arguments("splitter.KFold", splitters.KFold, "n_splits shuffle random_state"),
    by_arguments("splitter.LeaveOneGroupOut", splitters.LeaveOneGroupOut, ""),
    by_arguments("splitter.LeaveOneOut", splitters.LeaveOneOut, ""),
    by_arguments("splitter.LeavePGroupsOut", splitters.LeavePGroupsOut, "n_groups"),
    by_arguments("splitter.LeavePOut", splitters.LeavePOut, "p"),
    by_arguments("splitter.PredefinedSplit", splitters.PredefinedSplit, "test_fold"),
    _repeated("splitter.RepeatedKFold", splitters.RepeatedKFold),
    _repeated("splitter.RepeatedStratifiedKFold", splitters.RepeatedStratifiedKFold),
    by_arguments("splitter.ShuffleSplit", splitters.ShuffleSplit, "n_splits test_size train_size random_state"),
    by_arguments("splitter.StratifiedGroupKFold", splitters.StratifiedGroupKFold, "n_splits shuffle random_state"),
    by_arguments("splitter.StratifiedKFold", splitters.StratifiedKFold, "n_splits shuffle random_state"),
    by_arguments(
        "splitter.StratifiedShuffleSplit",
        splitters.StratifiedShuffleSplit,
        "n_splits test_size train_size random_state",
    ),
    by_arguments("splitter.TimeSeriesSplit", splitters.TimeSeriesSplit, "n_splits max_train_size test_size gap"),
]

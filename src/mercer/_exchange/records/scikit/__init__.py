"""The records of scikit-learn's pipelines and of their usual steps."""

from mercer._exchange.records.record import AnyRecord
from mercer._exchange.records.scikit import categorical, composite, imputers, named, numeric, text

RECORDS: list[AnyRecord] = [
    record for family in (categorical, composite, imputers, named, numeric, text) for record in family.RECORDS
]

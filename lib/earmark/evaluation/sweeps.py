"""Members that differ only in some parameters, and their scores against each of those."""

from collections.abc import Mapping

import pandas as pd

from earmark.evaluation.members import Member

NOT_SWEPT = ("out", "data", "member", "fold", "pseudo_labels")


def sweep_tables(members: Mapping[str, Member], scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By a recipe's name for them: each member's swept values, beside its columns of `scores`."""
    families: dict[str, dict[str, dict[str, str]]] = {}
    for name, member in members.items():
        used = member.records[0]["parameters"]
        values = {key: str(value) for key, value in used.items() if key not in NOT_SWEPT}
        if "pseudo_labels" in used:
            values["round"] = name.partition("-round")[2] or "1"
        families.setdefault(name.partition(f"-{used.get('sample_rate')}")[0], {})[name] = values
    tables = {}
    for family, rows in families.items():
        values_by_member = pd.DataFrame.from_dict(rows, "index")
        swept = values_by_member.loc[:, values_by_member.nunique() > 1]
        if not swept.empty:
            tables[family] = swept.join(scores)
    return tables

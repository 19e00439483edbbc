"""The options that determine how an input is read, and how an error message names them."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class InputOptions:
    columns: tuple[Any, ...] = ()  # all the features
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()  # features whose roles are not inferred
    in_order: bool = False  # whether labels are matched by position, whatever their ids
    literal_labels: bool = False
    noise: Any = None
    drops_missing: bool = False
    decimal: str | None = None
    is_command: bool = False
    categorical: tuple[Any, ...] = ()
    ids: Any = None  # the name of a column of ids, or a Series of them
    infers_roles: bool = True
    lists_columns: bool = True  # whether the result lists the excluded columns

    def advise_exclusion(self, name: str) -> str:
        return f"pass --ignore {name!r}" if self.is_command else "drop the column"

    def advise_on_column(self, name: str) -> str:
        if self.is_command:
            return f"pass --ignore {name!r} to exclude it, or --keep {name!r} to use it"
        return "drop the column, or name the features with columns=[...]"

    def advise_on_labels(self, flag: str) -> str:
        return f"pass {flag}" if self.is_command else "pass labels.to_numpy()"

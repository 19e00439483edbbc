"""What a result was computed from, and where."""

from dataclasses import dataclass

from gpubound.results.formatting import join_names, pluralize


@dataclass(frozen=True)
class Run:
    n: int  # the points that are scored
    n_noise: int
    metric: str
    backend: str
    device: str
    tuned: bool
    embedding: str | None
    columns_left_out: dict[str, str]  # a table's excluded columns, each with the reason
    n_dropped: int = 0  # rows, by missing="drop"; they are neither points nor noise
    scaled: bool = False

    def format_description(self) -> str:
        source = f" of {self.embedding}" if self.embedding else ""
        noise = f", excluding {self.n_noise:,} as noise" * (self.n_noise > 0)
        dropped = f", after dropping {pluralize(self.n_dropped, 'incomplete row')}"
        columns = [f"{name} ({reason})" for name, reason in self.columns_left_out.items()]
        excluded = f" Excluded: {join_names(columns)}." * bool(columns)
        path = "tuned" if self.tuned else "plain"
        return (
            f"{self.n:,} points{source}{noise}{dropped * (self.n_dropped > 0)}. "
            f"Metric: {self.metric}{', scaled' * self.scaled}. "
            f"Ran on: {self.backend}, {self.device}, {path} path.{excluded}"
        )

"""The options that the commands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpubound.backends import BACKEND_NAMES
from gpubound.metrics.table import METRIC_NAMES

OUTPUT_PATH = click.Path(dir_okay=False, path_type=Path)


class CountRange(click.ParamType):  # type: ignore[type-arg]
    name = "K|LOW:HIGH"

    def convert(self, value: Any, param: Any, ctx: Any) -> range:
        match = re.fullmatch(r"\s*(\d{1,12})\s*(?:(?:[:-]|\.\.)\s*(\d{1,12})\s*)?", str(value))
        if not match or not (counts := range(int(match[1]), int(match[2] or match[1]) + 1)):
            self.fail(f"{value!r} is neither an integer nor a range such as 2:15", param, ctx)
        return counts


def parse_sizes(context: Any, parameter: Any, value: str | None) -> list[int] | None:
    tokens = (value or "").replace(",", " ").split()
    if not all(map(str.isdecimal, tokens)):
        raise click.BadParameter("expected integers, as in 50,60,68")
    return list(map(int, tokens)) or None


def validate_sampling(*incompatible_names: str) -> None:
    """Raise if the current command has --sample-size and one of these options."""
    arguments = click.get_current_context().params
    if arguments["sample_size"] is not None and any(map(arguments.get, incompatible_names)):
        *others, last = (f"--{name}" for name in incompatible_names)
        raise click.UsageError(f"{', '.join(others)} and {last} need every row, not --sample-size")


def _get_single_value(context: Any, parameter: Any, values: tuple[str, ...]) -> str | None:
    """Raise for several distinct values, of which Click would silently keep the last."""
    if len(set(values)) > 1:
        raise click.BadParameter("give it once; to compare several, run the command for each")
    return values[0] if values else None


def _combine_decorators(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda f, wrap: wrap(f), decorators[::-1], command)


_single_option = functools.partial(click.option, multiple=True, callback=_get_single_value)
source_option = functools.partial(_single_option, metavar="COLUMN|FILE")
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Default: 0."
)
sampling_options = _combine_decorators(
    click.option("--sample-size", type=int, help="Estimate from this many rows; not a proof."),
    seed_option,
)
label_options = _combine_decorators(
    click.option(
        "--noise",
        metavar="LABEL|none",
        multiple=True,
        help="Exclude these points; NA for those with no label. Repeatable. "
        "Default: -1 beside labels from 0 up.",
    ),
    click.option("--in-order", is_flag=True, help="Match a file of labels by position, not by id."),
    click.option("--literal-labels", is_flag=True, help="Read labels such as NA as written."),
)
report_options = _combine_decorators(
    source_option("--truth", help="Known classes, to add ARI and AMI."),
    label_options,
    click.option(
        "--search/--no-search",
        default=True,
        help="Look briefly for a higher score, and score data without clusters. Default: on.",
    ),
    click.option("--plot", type=OUTPUT_PATH, help="Save a figure, as .png, .svg, .pdf or .jpg."),
    click.option("--points", type=OUTPUT_PATH, help="Save a table of the points, as .csv or .tsv."),
    click.option("--report", type=OUTPUT_PATH, help="Save a page to share, as .html."),
)
common_options = _combine_decorators(
    click.argument("file", type=click.Path(exists=True, path_type=Path)),
    _single_option(
        "--metric",
        help=f"{', '.join(METRIC_NAMES)}. Default: euclidean, or precomputed for a matrix.",
    ),
    click.option("--p", type=float, help="The order of the minkowski metric."),
    click.option("--scale", is_flag=True, help="Standardise each column first."),
    click.option(
        "--missing",
        type=click.Choice(["error", "drop"], case_sensitive=False),
        default="error",
        help="For a row with a missing value or label, or with no distance under the metric.",
    ),
    click.option(
        "--columns", metavar="NAMES", multiple=True, help="The features, as in x,y or 'PC*'."
    ),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="Exclude it. Repeatable."),
    click.option(
        "--keep", metavar="COLUMN", multiple=True, help="Use it, though it looks like an id."
    ),
    click.option("--header/--no-header", default=None, help="Whether the table starts with names."),
    click.option("--separator", help="The file's separator: a character, or tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The file's decimal mark."),
    click.option("--skip-rows", type=click.IntRange(0), default=0, help="Rows above the table."),
    click.option("--encoding", help="The file's encoding. Default: UTF-8, UTF-16 or cp1252."),
    _single_option("--sheet", help="The sheet of a workbook."),
    _single_option(
        "--embedding", metavar="KEY", help="Of an .h5ad file's obsm, or X. Default: X_pca."
    ),
    click.option(
        "--backend", type=click.Choice(BACKEND_NAMES), default="auto", help="Array library."
    ),
    click.option(
        "--device", multiple=True, help="cpu, cuda or cuda:N. Repeat it for several GPUs."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    click.option(
        "--tuned/--plain", default=None, help="Use the compiled kernels. Default: if large."
    ),
    click.option("--memory-limit", metavar="SIZE", help="For blocks of distances, as in 500MB."),
    click.option("--n-jobs", type=int, help="Threads. Default: all cores."),
    click.option(
        "--progress/--no-progress", default=None, help="Default: long runs on a terminal."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
)

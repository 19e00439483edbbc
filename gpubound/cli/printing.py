"""Printing of a result and its provenance, and saving of its table, figure and HTML page."""

import contextlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from gpubound import Report, Sweep
from gpubound.backends.driver import load_driver_library
from gpubound.cli.files.output import write_figure, write_table
from gpubound.cli.inputs import Inputs
from gpubound.rendering.page import render_page
from gpubound.rendering.saving import write_text
from gpubound.results.formatting import escape_control_characters, join_names


def print_result(text: str, json_fields: dict[str, Any], inputs: Inputs) -> None:
    table, keywords = inputs.dataset.table, inputs.keywords
    is_auto = keywords["backend"] == "auto" and not (keywords["device"] or "client" in keywords)
    if is_auto and importlib.util.find_spec("cupy") and load_driver_library() is None:
        click.echo("No GPU was found, so this ran on the CPU; gpubound doctor says why.", err=True)
    if inputs.as_json:
        provenance = {
            "embedding": inputs.dataset.embedding,
            "first_row": inputs.first_row,
            "columns": table.feature_names if table else None,
            "columns_left_out": table.exclusion_reasons if table else {},
        } | ({"labels_matched_by": inputs.matched_by} if inputs.matched_by else {})
        print_line(json.dumps(json_fields | provenance, indent=2))
    else:
        print_line("\n".join([text, *_format_provenance(inputs)]))


def _format_provenance(inputs: Inputs) -> Iterator[str]:
    """Yield lines that say which columns were used, and how label files were matched."""
    table, scaled = inputs.dataset.table, ", standardised" * inputs.keywords["scale"]
    if embedding := inputs.dataset.embedding:
        yield f"Embedding{scaled}: {escape_control_characters(embedding)}"
    elif table and len(table.features):
        notes = {j: f" ({levels.format_description()})" for j, levels in table.categories.items()}
        names = [table.names[j] + notes.get(j, "") for j in table.features]
        yield f"Columns{scaled}, from row {inputs.first_row}: {join_names(names)}"
    elif scaled:
        yield "Columns: all, standardised"
    if table and (reasons := table.exclusion_reasons):
        yield f"Excluded: {join_names([f'{name} ({reason})' for name, reason in reasons.items()])}"
    for source, key in inputs.matched_by.items():
        yield escape_control_characters(f"Labels of {source}: matched by {key}")


def save_outputs(result: Report | Sweep, inputs: Inputs, notes: Sequence[str] = ()) -> None:
    """Save the requested files. For a sweep, the table and the page describe its best report."""
    report, sweep = (result.best, result) if isinstance(result, Sweep) else (result, None)
    if path := inputs.outputs.points:
        with defer_write_errors(path):
            write_table(report.points, path)
    if path := inputs.outputs.plot:
        with defer_write_errors(path):
            write_figure(result, path)
    if path := inputs.outputs.report:
        # The page's reader has not seen the command, so it also states what the options imply.
        labels = [f"Labels read: {join_names(list(inputs.labels))}"] * bool(inputs.labels)
        unscaled = ["The values were used as given, without scaling."]
        details = [*notes, *labels, *_format_provenance(inputs)]
        details += [] if inputs.keywords["scale"] else unscaled
        with defer_write_errors(path):
            write_text(render_page(report, inputs.path.name, details, sweep), path)


@contextlib.contextmanager
def defer_write_errors(path: Path) -> Iterator[None]:
    """Report an error in writing ``path`` and continue, so that the other files are saved."""
    try:
        yield
    except (OSError, ValueError) as error:
        _defer_failure(f"cannot write {path}", error)


def print_line(text: str) -> None:
    """Print ``text``. If that fails the command continues, so that its files are still saved."""
    try:
        try:
            click.echo(text)
        except UnicodeEncodeError:
            encoding = sys.stdout.encoding
            click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
            click.echo(
                f"Standard output is in {encoding}, so some characters are shown as escapes; "
                "set PYTHONIOENCODING=utf-8 to see them.",
                err=True,
            )
    except OSError as error:
        # Python flushes stdout at exit, which would raise again.
        with contextlib.suppress(OSError), Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # the consumer closed the pipe deliberately
            _defer_failure("cannot write to standard output", error)


def _defer_failure(message: str, error: Exception) -> None:
    """Print an error now, and exit with status 1 when the command ends."""

    def exit_with_failure() -> None:
        raise click.exceptions.Exit(1)

    click.get_current_context().call_on_close(exit_with_failure)
    with contextlib.suppress(OSError):  # standard error may be on the same full disk
        cause = getattr(error, "strerror", None) or error
        click.ClickException(escape_control_characters(f"{message}: {cause}")).show()

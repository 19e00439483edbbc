"""The commands: bound, evaluate, improve, sweep and doctor.

Options that a command does not name in its signature go to `open_inputs`, which passes those that
it does not consume on to the library, as `Inputs.keywords`.
"""

import json
import sys
from dataclasses import asdict
from typing import Any

import click

import gpubound as gb
from gpubound.api.bounds import compute_bound
from gpubound.api.clusterers import METHODS
from gpubound.api.sweeps import sweep_by_sample
from gpubound.cli import options
from gpubound.cli.files.output import write_table
from gpubound.cli.inputs import Inputs, open_inputs
from gpubound.cli.printing import defer_write_errors, print_line, print_result, save_outputs
from gpubound.results.formatting import format_rounded_up, pluralize
from gpubound.validation.labelings import prefix_errors


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(gb.__version__, prog_name="gpubound")
def main() -> None:
    """How high can the silhouette of any clustering of your data be?"""


@main.command("bound")
@click.option("--min-cluster-size", type=int, default=1, help="Only clusters of this many or more.")
@click.option(
    "--n-clusters", type=options.CountRange(), help="Only this many clusters, as in 3 or 2:10."
)
@click.option(
    "--cluster-sizes", metavar="A,B,...", callback=options.parse_sizes, help="Only these sizes."
)
@options.sampling_options
@options.common_options
def run_bound(
    min_cluster_size: int,
    n_clusters: range | None,
    cluster_sizes: list[int] | None,
    sample_size: int | None,
    seed: int,
    **arguments: Any,
) -> None:
    """Print a proven upper bound on the average silhouette of FILE's points.

    FILE holds features, one row per point, or their distances. It may be CSV or other delimited
    text, .xlsx, Parquet, .npy or .h5ad.

    \b
    Examples:
      gpubound bound customers.csv --scale --n-clusters 4
      gpubound bound embeddings.npy --metric cosine --min-cluster-size 50 --json
      gpubound bound cells.h5ad --n-clusters 20 --sample-size 2000
    """
    if sample_size is not None and cluster_sizes:
        raise click.UsageError("--cluster-sizes needs every row, not --sample-size")
    if sample_size is not None and n_clusters and len(n_clusters) > 1:
        raise click.UsageError(
            "a range of --n-clusters needs every row; with --sample-size give one number, "
            f"as in --n-clusters {n_clusters[-1]}"
        )
    with open_inputs(arguments) as inputs:
        if sample_size is not None:
            estimate = gb.estimate(
                inputs.points,
                min_cluster_size=min_cluster_size,
                n_clusters=n_clusters[0] if n_clusters else None,
                sample_size=sample_size,
                random_state=seed,
                **inputs.keywords,
            )
            print_result(str(estimate), estimate.to_dict(), inputs)
            return
        constraints = (min_cluster_size, n_clusters, cluster_sizes)
        result = compute_bound(inputs.points, *constraints, **inputs.keywords)
    subject = f"clustering {result.constraint}".strip()
    text = (
        f"Upper bound: {format_rounded_up(result.upper_bound, 6)}\n"
        f"No {subject} has a higher average silhouette.\n\n{result.run.format_description()}"
    )
    json_fields = {
        "upper_bound": result.upper_bound,
        "constraint": f"any {subject}",
        "min_cluster_size": min_cluster_size,
    }
    print_result(text, json_fields | asdict(result.run), inputs)


@main.command("evaluate")
@options.source_option("--labels", required=True, help="Each point's cluster.")
@options.source_option(
    "--batch",
    help="Each point's batch. Adds how well the batches mix in each cluster: batch ASW and BRAS.",
)
@options.report_options
@options.sampling_options
@options.common_options
def run_evaluate(labels: str, batch: str | None, search: bool, seed: int, **arguments: Any) -> None:
    """Score a clustering, and say how near it is to the best possible.

    FILE holds features, one row per point, or their distances. It may be CSV or other delimited
    text, .xlsx, Parquet, .npy or .h5ad. A file of labels is matched to it by id, if both have ids;
    FILE:COLUMN picks one of its columns.

    \b
    Examples:
      gpubound evaluate customers.csv --labels segment --scale --plot silhouette.png
      gpubound evaluate cells.h5ad --labels leiden --batch donor --points cells.csv
      gpubound evaluate distances.tsv --labels groups.csv --json
    """
    options.validate_sampling("truth", "batch", "plot", "points", "report")
    truth, sample_size = arguments.pop("truth"), arguments.pop("sample_size")
    with open_inputs(arguments, [labels, truth, batch]) as inputs:
        X, labeling = inputs.points, inputs.get_labeling(labels)
        keywords = inputs.keywords | {"noise": inputs.noise}
        if sample_size is not None:
            estimate = gb.estimate(
                X, labeling, sample_size=sample_size, random_state=seed, **keywords
            )
            print_result(str(estimate), estimate.to_dict(), inputs)
            return
        scores, notes = _score_batches(inputs, labeling, batch, keywords) if batch else ({}, [])
        keywords |= {"search": search, "random_state": seed, "ids": inputs.dataset.row_names}
        report = gb.evaluate(X, labeling, truth=inputs.get_labeling(truth), **keywords)
        print_result("\n".join([str(report), *notes]), report.to_dict() | scores, inputs)
        save_outputs(report, inputs, notes)


def _score_batches(
    inputs: Inputs, labels: Any, batch: str, keywords: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Return batch ASW and BRAS, as JSON fields and as lines of text."""
    arguments = (inputs.points, labels, inputs.get_labeling(batch))
    asw = gb.batch_silhouette(*arguments, "asw", **keywords)
    with prefix_errors("BRAS"):  # it has its own default metric, which may be what fails
        bras = gb.batch_silhouette(*arguments, "bras", **keywords)
    lines = [f"{asw.format_description()}; {bras.format_description()}.", *asw.format_notes()]
    if asw.run.n_dropped:  # unlike the report's count, this includes rows with no batch
        lines.append(f"Batch ASW excludes {pluralize(asw.run.n_dropped, 'incomplete row')}.")
    return {"batch": {"asw": asw.to_summary_dict(), "bras": bras.to_summary_dict()}}, lines


@main.command("improve")
@options.source_option("--labels", help="The clustering to start from.")
@click.option("--n-clusters", type=int, help="Start from no labels, and make this many clusters.")
@click.option(
    "--min-cluster-size",
    type=int,
    help="Default: half of the smallest cluster or, with no labels, a tenth of the mean size.",
)
@click.option("--effort", type=float, default=1.0, help="How long to search. Default: 1.")
@click.option(
    "--out", "points", type=options.OUTPUT_PATH, help="Save each point's label, as .csv or .tsv."
)
@options.label_options
@options.seed_option
@options.common_options
def run_improve(labels: str | None, seed: int, **arguments: Any) -> None:
    """Search for a clustering with a higher silhouette.

    FILE is as for evaluate. The labels keep their names, and noise stays noise. A higher score
    does not make a clustering truer.

    \b
    Examples:
      gpubound improve customers.csv --labels segment --scale --out better.csv
      gpubound improve distances.tsv --n-clusters 5 --out groups.csv
    """
    if labels is None and arguments["n_clusters"] is None:
        raise click.UsageError("name the clustering with --labels, or make one with --n-clusters")
    with open_inputs(arguments, [labels]) as inputs:
        initial_labels, path = inputs.get_labeling(labels), inputs.outputs.points
        result = gb.improve(
            inputs.points, initial_labels, random_state=seed, noise=inputs.noise, **inputs.keywords
        )
        advice = "\nThe labels were not saved; --out FILE.csv saves them." * (path is None)
        print_result(f"{result}{advice}", result.to_dict(), inputs)
        if path:
            with defer_write_errors(path):
                ids = inputs.dataset.row_names
                write_table(_build_label_table(ids, result.labels, initial_labels), path)


def _build_label_table(ids: Any, labels: Any, initial_labels: Any) -> Any:
    import pandas as pd

    columns = {"id": ids, "cluster": labels, "given": initial_labels}
    table = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
    is_blank = table.isna().all(axis=1)  # a CSV parser would skip such a row
    return table.astype(object).mask(is_blank, "NA", axis=0) if is_blank.any() else table


@main.command("sweep")
@click.option(
    "--labels",
    metavar="COLUMN|FILE",
    multiple=True,
    help="A clustering. Repeatable, or with wildcards.",
)
@click.option("--k", type=options.CountRange(), help="Make clusterings, as in 2:15.")
@click.option(
    "--method",
    type=click.Choice(METHODS),
    help="For --k. Default: kmeans for a Euclidean metric, or else pam, or search if large.",
)
@click.option("--min-cluster-size", type=int, help="Skip a clustering with a smaller cluster.")
@options.report_options
@options.sampling_options
@options.common_options
def run_sweep(labels: tuple[str, ...], search: bool, seed: int, **arguments: Any) -> None:
    """Rank many clusterings by their silhouettes, each with its bounds.

    Noise counts as 0, and a split of outliers comes last. FILE is as for evaluate. --points saves
    the points of the best clustering, each with its cluster.

    \b
    Examples:
      gpubound sweep customers.csv --scale --k 2:15 --plot sweep.png
      gpubound sweep cells.h5ad --labels leiden_0.5 --labels leiden_1 --truth cell_type
    """
    if not labels and not arguments["k"]:
        raise click.UsageError("name the clusterings with --labels, or make them with --k")
    options.validate_sampling("truth", "plot", "points", "report")
    truth, sample_size = arguments.pop("truth"), arguments.pop("sample_size")
    with open_inputs(arguments, [*labels, truth]) as inputs:
        X, labelings = inputs.points, _collect_labelings(inputs, labels)
        keywords: dict[str, Any] = inputs.keywords | {"random_state": seed, "noise": inputs.noise}
        if sample_size is not None:
            estimates = sweep_by_sample(X, labelings, sample_size=sample_size, **keywords)
            print_result(str(estimates), estimates.to_dict(), inputs)
            return
        keywords |= {"search": search, "ids": inputs.dataset.row_names}
        sweep = gb.sweep(X, labelings, truth=inputs.get_labeling(truth), **keywords)
        print_result(str(sweep), sweep.to_dict(), inputs)
        save_outputs(sweep, inputs)


def _collect_labelings(inputs: Inputs, sources: tuple[str, ...]) -> dict[str, Any]:
    """Return labelings by name: FILE:COLUMN for a file's columns, unless it is the only source."""
    labelings = {}
    for source in sources:
        columns = inputs.labels[source].by_name
        needs_prefix = source in inputs.matched_by and len(columns) > 1 and len(sources) > 1
        is_literal_name = len(columns) == 1 and not set(source) & set("*?")
        for name, values in columns.items():
            qualified_name = f"{source}:{name}" if needs_prefix else str(name)
            labelings[source if is_literal_name else qualified_name] = values
    return labelings


@main.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def run_doctor(as_json: bool) -> None:
    """List the backends and devices, and check each usable implementation against NumPy.

    It ends with the backend that auto selects for large input, and why that is not a GPU.

    The exit status is 1 if an implementation gives a wrong result or an error. The first run takes
    longer, since it compiles the kernels.
    """
    from gpubound.cli import diagnosis

    def print_text(text: str) -> None:
        if not as_json:
            print_line(text)

    versions, gpus, checks = diagnosis.get_versions(), diagnosis.list_gpus(), []
    for name, version in versions.items():
        print_text(f"{name:13}{version or 'not installed'}")
    for device, name in gpus.items():
        print_text(f"{device:13}{name}")
    print_text("")
    for check in diagnosis.run_checks():
        checks.append(check)
        target = f"{check.backend:7}{check.device:8}{check.path:7}"
        default = "; the default for large inputs" * check.is_default
        print_text(f"{target}{check.status:10}{check.detail}{default}")
    choices = list(diagnosis.iter_auto_choices())
    print_text("\nFor large input on the host, auto selects:")
    for choice in choices:
        reason = f" ({choice.why_no_gpu})" if choice.why_no_gpu else ""
        print_text(f"{choice.dtype:9}{choice.backend} on {choice.device}{reason}")
    if as_json:
        paths, auto = list(map(asdict, checks)), list(map(asdict, choices))
        report = {"versions": versions, "gpus": gpus, "paths": paths, "auto": auto}
        print_line(json.dumps(report, indent=2))
    sys.exit(any(check.status in ("mismatch", "failed") for check in checks))

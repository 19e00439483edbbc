"""The paragraphs and tables that display each type of result."""

from collections.abc import Mapping
from typing import Any

from gpubound.rendering import sections
from gpubound.rendering.display import Block, Table
from gpubound.rendering.score_line import build_score_line
from gpubound.rendering.verdict import format_verdict
from gpubound.results import (
    BatchSilhouetteData,
    EstimateData,
    Interval,
    RankedEstimatesData,
    ReportData,
    SweepData,
)
from gpubound.results.formatting import format_rounded_up, join_names, pluralize, shorten_name
from gpubound.results.ranking import MAX_OUTLIER_FRACTION, RankingKey

_TITLES = {"asw": "Batch ASW", "bras": "BRAS"}
_OUTLIER_MARK = "*"
_WIDTH, _MIN_NAME_WIDTH, _MAX_NAME_WIDTH = 100, 15, 40  # characters


def lay_out_report(report: ReportData) -> list[Block]:
    tables = [*sections.build_clusters_section(report), *sections.build_bounds_section(report)]
    return [
        format_verdict(report),
        build_score_line(report),
        *tables,
        report.run.format_description(),
    ]


def lay_out_sweep(sweep: SweepData) -> list[Block]:
    ranking_keys, reports, best = sweep.ranking_keys, sweep.reports.values(), sweep.best
    extra_columns = {
        "bound for K": [format_rounded_up(report.bounds["n_clusters"], 3) for report in reports]
    }
    for key in sweep.agreement_keys:
        extra_columns[key.upper()] = [f"{getattr(report, key):.3f}" for report in reports]
    return [
        f"{format_headline(best.name, ranking_keys[best.name])} {format_verdict(best)}",
        build_score_line(best),
        build_ranking_table(ranking_keys, extra_columns),
        *format_ranking_notes(ranking_keys, sweep.skipped, sweep.method),
        *best.notes,
        best.run.format_description(),
    ]


def lay_out_estimate(estimate: EstimateData) -> list[Block]:
    min_cluster_size = estimate.min_cluster_size
    rows = {"silhouette": estimate.asw} if estimate.asw else {}
    if estimate.n_clusters_bound:
        min_size = estimate.n_clusters_min_size or 1
        size_clause = f" of {min_size:,} points or more" * (min_size > 1)
        rows[f"bound for {estimate.n_clusters:,} clusters{size_clause}"] = estimate.n_clusters_bound
    rows["bound for any clustering"] = estimate.upper_bound
    if min_cluster_size > 1:
        rows[f"bound for clusters of {min_cluster_size:,} points or more"] = (
            estimate.constrained_bound
        )
    table = {
        "Estimate of": list(rows),
        "value": [
            f"{interval.value:.4f}"
            if name == "silhouette"
            else format_rounded_up(interval.value, 4)
            for name, interval in rows.items()
        ],
        "95% interval": [_format_interval(interval, 4) for interval in rows.values()],
    }
    warning = f"An estimate from {estimate.sample_size:,} rows. It is not a proof."
    return [warning, table, estimate.run.format_description()]


def lay_out_ranked_estimates(ranked: RankedEstimatesData) -> list[Block]:
    estimates = [ranked.estimates[name] for name in ranked.ranking_keys]
    intervals = {
        "95% interval": [
            _format_interval(estimate.asw, 3) for estimate in estimates if estimate.asw
        ],
        "bound for smallest": [
            _format_interval(estimate.constrained_bound, 3) for estimate in estimates
        ],
    }
    return [
        f"{format_headline(*next(iter(ranked.ranking_keys.items())))} These are estimates from "
        f"{estimates[0].sample_size:,} rows each, not proofs.",
        build_ranking_table(ranked.ranking_keys, intervals),
        *format_ranking_notes(ranked.ranking_keys, ranked.skipped, ranked.method),
        estimates[0].run.format_description(),
    ]


def lay_out_batches(result: BatchSilhouetteData) -> list[Block]:
    table = {
        "Cell type": list(map(shorten_name, result.scores)),
        "cells": [f"{count:,}" for count in result.n_cells.values()],
        "batches": [f"{count:,}" for count in result.n_batches.values()],
        "score": [f"{score:.3f}" for score in result.scores.values()],
    }
    return [
        " ".join([f"{format_batch_score(result)}.", *format_batch_notes(result)]),
        table,
        result.run.format_description(),
    ]


def format_batch_score(result: BatchSilhouetteData) -> str:
    return f"{_TITLES[result.method]} {result.score:.3f} ({result.run.metric})"


def format_batch_notes(result: BatchSilhouetteData) -> list[str]:
    """Explain what the score covers, and how to read it."""
    skipped = [f"{shorten_name(name)} ({reason})" for name, reason in result.skipped.items()]
    types = pluralize(len(result.scores), "cell type")
    scale = f"Averaged over {types}; 1 means that the batches mix fully, and 0 not at all."
    return [scale, *[f"Skipped: {join_names(skipped)}."] * bool(skipped)]


def format_headline(name: Any, best: RankingKey) -> str:
    return f"Best: {shorten_name(name)}, with silhouette {best.asw:.3f}."


def build_ranking_table(ranking_keys: Mapping[Any, RankingKey], extra_columns: Table) -> Table:
    """Build the table; the names get the width that the numeric columns leave."""
    rows = ranking_keys.values()
    table = {
        "K": [f"{len(key.sizes):,}" for key in rows],
        "smallest": [f"{key.sizes.min():,}" for key in rows],
        "noise": [f"{key.n_noise:,}" for key in rows],
        "noise as 0": [f"{key.asw_with_noise:.3f}" for key in rows],
        "silhouette": [f"{key.asw:.3f}" for key in rows],
    } | extra_columns
    if not any(key.n_noise for key in rows):
        del table["noise"], table["noise as 0"]
    marks = [f" {_OUTLIER_MARK}" * key.is_split_of_outliers for key in rows]
    used_width = sum(2 + max(map(len, [heading, *cells])) for heading, cells in table.items())
    name_width = min(max(_WIDTH - used_width, _MIN_NAME_WIDTH), _MAX_NAME_WIDTH)
    names = [
        shorten_name(name, name_width - len(mark)) + mark
        for name, mark in zip(ranking_keys, marks, strict=True)
    ]
    return {"Labels": names} | table


def format_ranking_notes(
    ranking_keys: Mapping[Any, RankingKey], skipped: Mapping[Any, str], method: str | None
) -> list[str]:
    notes = []
    if any(key.is_split_of_outliers for key in ranking_keys.values()):
        notes.append(
            f"{_OUTLIER_MARK} A split of outliers, ranked last: its smaller clusters together "
            f"hold under {MAX_OUTLIER_FRACTION:.0%} of the points."
        )
    if any(key.n_noise for key in ranking_keys.values()):
        notes.append(
            'Ranked by "noise as 0", which counts each point of noise as 0. '
            "The silhouette excludes them."
        )
    notes += [f"Skipped {shorten_name(name)}: {reason}." for name, reason in skipped.items()]
    return notes + [f"The labelings named k=... were made by the method {method}."] * bool(method)


def _format_interval(interval: Interval, decimals: int) -> str:
    return f"{interval.low:.{decimals}f} to {format_rounded_up(interval.high, decimals)}"

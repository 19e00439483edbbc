"""The tables of a report with their notes, shared by its text, its notebook view and its page."""

import numpy as np

from gpubound.rendering.display import Block
from gpubound.results import ReportData
from gpubound.results.formatting import format_percent_up, format_rounded_up, shorten_name

_MAX_ID_LENGTH = 80  # longer than a label, since users look an id up


def build_clusters_section(report: ReportData) -> list[Block]:
    columns = report._scored.build_cluster_columns()
    table = {
        "Cluster": list(map(shorten_name, columns["cluster"])),
        "size": [f"{size:,}" for size in columns["size"]],
        "silhouette": [f"{value:.3f}" for value in columns["silhouette"]],
        "below 0": [f"{count:,}" for count in columns["negative"]],
        "neighbour": list(map(shorten_name, columns["neighbour"])),
    }
    means = f"Silhouette {report.asw:.3f} by point, {report.macro:.3f} by cluster (macro)."
    if report.ari is not None:
        means += f" Against the truth: ARI {report.ari:.3f}; AMI {report.ami:.3f}."
    return [table, means]


def build_worst_points_section(report: ReportData, count: int) -> list[Block]:
    points = report._scored
    worst, names = np.argsort(points.s, kind="stable")[:count], points.clusters.names
    table = {
        "Point": [
            shorten_name(point_id, _MAX_ID_LENGTH)
            for point_id in points.ids[points.retained_rows[worst]]
        ],
        "cluster": list(map(shorten_name, names[points.clusters.codes[worst]].tolist())),
        "neighbour": list(map(shorten_name, names[points.neighbours[worst]].tolist())),
        "silhouette": [f"{value:.3f}" for value in points.s[worst]],
    }
    negative_count = np.count_nonzero(points.s < 0)
    verb = "is" if negative_count == 1 else "are"
    caption = (
        f"The {len(worst)} lowest-scoring points. "
        f"Of all {report.run.n:,}, {negative_count:,} {verb} below 0. "
        "A point's neighbour is the other cluster that is nearest to it on average."
    )
    if np.array_equal(points.ids, np.arange(len(points.ids))):
        caption += " The points are numbered from 0, in the order of the data."
    return [caption, table]


def build_bounds_section(report: ReportData) -> list[Block]:
    keys = [key for key in report.bounds if key == "any" or report.constraints[key]]
    table = {
        "Best possible for": [
            f"any {report.format_subject(key)}{' (macro)' * (key == 'macro')}" for key in keys
        ],
        "at most": [format_rounded_up(report.bounds[key], 3) for key in keys],
        "worst-case error": [format_percent_up(report.relative_errors[key]) for key in keys],
    }
    return [table, *report.notes]

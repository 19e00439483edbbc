"""The verdicts of a report and of an improvement."""

from gpubound.reductions.silhouette import SCORE_TOLERANCE
from gpubound.results import ImprovementData, ReportData
from gpubound.results.formatting import (
    format_distinct,
    format_percent_up,
    format_rounded_up,
    pluralize,
)

_NEAR_OPTIMAL_ERROR, _MAX_REPORTED_ERROR = 0.1, 1 / 3  # relative errors
_WEAKEST_FIRST = ("any", "n_clusters", "min_cluster_size", "cluster_sizes")


def format_verdict(report: ReportData) -> str:
    """Return the verdict, with its most important sentence first."""
    if report.found is None:
        sentences = [_format_proof(report, _WEAKEST_FIRST) or _format_without_search(report)]
    else:
        # A proof for the given sizes alone would hide what the search found with other sizes.
        proof = _format_proof(report, _WEAKEST_FIRST[: -1 if report.found.n_moved else None])
        sentences = [proof, _format_search(report.found, is_proved=bool(proof))]
    if (baseline := report.baseline) and report.found and report.asw <= baseline.high:
        exceeds_baseline = report.found.asw - baseline.high > (baseline.high - baseline.low) / 4
        # After the score that was found, it must be clear which of the two is meant.
        initial_clause = f"the given labels score {report.asw:.3f}, and " * exceeds_baseline
        baseline_sentence = (
            f"No higher than data without clusters: {initial_clause}one Gaussian of this shape "
            f"scores {baseline.low:.3f} to {baseline.high:.3f}."
        )
        sentences.insert(len(sentences) if exceeds_baseline else 0, baseline_sentence)
    return " ".join(filter(None, [_format_outliers(report), *sentences, _format_noise(report)]))


def _format_proof(report: ReportData, keys: tuple[str, ...]) -> str:
    """State optimality, or near-optimality, under the weakest constraint that proves it."""
    subjects = {key: report.format_subject(key) for key in keys}
    bounds = {subjects[key]: report.bounds[key] for key in keys}
    if improvement := report.found:
        bounds.setdefault(f"clustering {improvement.constraint}", improvement.bound)
    for subject, bound in bounds.items():
        if bound - report.asw <= SCORE_TOLERANCE:
            return f"Proved optimal: no {subject} scores higher."
    for subject, bound in bounds.items():
        if report.asw > 0 and (error := 1 - report.asw / bound) <= _NEAR_OPTIMAL_ERROR:
            return f"Within {format_percent_up(error)} of the best {subject}."
    return ""


def _format_without_search(report: ReportData) -> str:
    error = report.relative_errors["cluster_sizes"]
    if error is not None and error <= _MAX_REPORTED_ERROR:
        subject = report.format_subject("cluster_sizes")
        return f"Within {format_percent_up(error)} of the best {subject}."
    return "Inconclusive: the bounds are too far above the score to say if better is possible."


def _format_search(improvement: ImprovementData, is_proved: bool) -> str:
    if improvement.n_moved:
        return f"A higher score exists: moving {_format_moves(improvement)}."
    if is_proved:
        return ""
    return (
        "Nothing higher was found, which is no proof: the upper bound for a clustering "
        f"{improvement.constraint} is {format_rounded_up(improvement.bound, 3)}."
    )


def _format_outliers(report: ReportData) -> str:
    if not report.is_split_of_outliers:
        return ""
    outlier_count = report.run.n - int(report.sizes[-1])
    return f"A split of outliers: all but {pluralize(outlier_count, 'point')} are in one cluster."


def _format_noise(report: ReportData) -> str:
    if not report.n_noise:
        return ""
    fraction = report.n_noise / (report.run.n + report.n_noise)
    percentage = f"{fraction:.1%}" if fraction >= 0.001 else "Under 0.1%"
    return (
        f"{percentage} of the points are noise; with each counted as 0, "
        f"the silhouette is {report.asw_with_noise:.3f}."
    )


def format_improvement_verdict(improvement: ImprovementData) -> str:
    subject = f"clustering {improvement.constraint}"
    if improvement.bound - improvement.asw <= SCORE_TOLERANCE:
        bound_sentence = f"Proved optimal: no {subject} scores higher."
    else:
        bound_sentence = f"No {subject} scores above {format_rounded_up(improvement.bound, 3)}."
    score = f"{improvement.asw:.3f}{_format_caveat(improvement)}"
    if improvement.given_asw is None:
        return f"Found a silhouette of {score}. {bound_sentence}"
    if not improvement.n_moved:
        return f"The given labels score {score}. Nothing higher was found. {bound_sentence}"
    return f"Moving {_format_moves(improvement)}. {bound_sentence}"


def _format_moves(improvement: ImprovementData) -> str:
    """Describe the moves and their gain, to follow the word "moving"."""
    before, after = format_distinct(improvement.given_asw or 0.0, improvement.asw)
    points = pluralize(improvement.n_moved or 0, "point")
    change = f"raises the silhouette from {before} to {after}"
    return f"{points} of {improvement.run.n:,} {change}{_format_caveat(improvement)}"


def _format_caveat(improvement: ImprovementData) -> str:
    return ", but only as a split of outliers" * improvement.is_split_of_outliers

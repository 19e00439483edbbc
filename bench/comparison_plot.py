"""The comparison's plot: seconds against points, with a panel for each job."""

END_TO_END_JOBS = ("bound", "silhouette", "evaluate")


def plot_records(records, hardware, path):
    """Save the plot of ``records``, which differ only in size and implementation."""
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(row["name"] for row in records))
    figure, curves = Figure(figsize=(11, 4.8), layout="constrained"), {}
    figure.suptitle("{metric}, d = {d}, {dtype}\n".format(**records[0]) + hardware)
    panels = figure.subplots(1, len(END_TO_END_JOBS), sharex=True, sharey=True)
    for axes, job in zip(panels, END_TO_END_JOBS, strict=True):
        for number, name in enumerate(names):
            points = [(r["n"], r[job]["warm"]) for r in records if r["name"] == name and job in r]
            if points:
                style = "o-" if name.endswith(("plain", "tuned")) else "s--"
                (curves[name],) = axes.loglog(*zip(*points, strict=True), style, color=f"C{number}")
        axes.set(title=job, xlabel="points")
        axes.grid(alpha=0.3)
    _label_ticks(panels[0], sorted({row["n"] for row in records}))
    panels[0].set_ylabel("seconds, warm")
    figure.legend(curves.values(), curves, loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=90)


def _label_ticks(axes, sizes):
    """Use decimal labels, since a log axis's default labels overlap over a short range."""
    from matplotlib.ticker import LogLocator

    axes.set_xticks(sizes, [f"{n:,}" for n in sizes])
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=20))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()

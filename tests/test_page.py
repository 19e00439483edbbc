"""How a report is shown: as text, as a figure, as a page and in a notebook."""

import base64
import itertools
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import oracle
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from support import make_data

import gpubound as gb
from gpubound import Baseline, Improvement
from gpubound.cli import main

X, LABELS = make_data("clustered", 60, 3)
LABELS = np.where(np.arange(60) == 7, 0, LABELS)  # one point in the wrong cluster
IDS = [f"p{i}" for i in range(60)]
MARKUP = "<script>a</script>&lt;"
ON_THE_LINE = [
    "No clusters 0.170 to 0.200",
    "This clustering 0.3155",
    "Best found 0.3164",
    "Upper bound 0.413",
]


class Page(HTMLParser):
    """What a browser would make of it."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.addresses, self.texts, self.rows = set(), [], [], []
        self.feed(markup)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, data):
        if data := data.strip():
            self.texts.append(data)
            if self.lasttag in ("td", "th"):
                self.rows[-1].append(data)

    def texts_of_figure(self, k):
        image = base64.b64decode(self.addresses[k].removeprefix("data:image/svg+xml;base64,"))
        return [element.text for element in ElementTree.fromstring(image).findall(".//{*}text")]


@pytest.fixture(scope="module")
def report():
    return gb.evaluate(X, LABELS, ids=IDS, search=False)


@pytest.fixture
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X, pd.Index(IDS, name="id"), ["x", "y", MARKUP])
    frame.assign(group=LABELS).to_csv("a&lt;.csv")


def run_command(command):
    return CliRunner().invoke(main, [*command.split(), "a&lt;.csv"], catch_exceptions=False)


def add_search_result(report, asw=0.3155, best=0.3164, bound=0.4121, baseline=(0.17, 0.2)):
    improvement = Improvement(LABELS, best, asw, int(best > asw), 5, 6, bound, report.run)
    return replace(report, asw=asw, found=improvement, baseline=baseline and Baseline(*baseline))


def resize_clusters(report, sizes, name=str):
    """A report with made-up silhouettes, so that a large one costs no distances."""
    rng, n, count = np.random.default_rng(0), sum(sizes), len(sizes)
    rising = np.argsort(sizes, kind="stable")
    clusters = replace(
        report._scored.clusters,
        names=np.array([name(k) for k in rising]),
        sizes=np.take(sizes, rising),
        codes=np.repeat(np.argsort(rising), sizes),
    )
    rows, s, neighbours = np.arange(n), rng.uniform(0.1, 0.6, n), (clusters.codes + 1) % count
    point_bounds = {
        "neighbours": neighbours,
        "s": s,
        "bound": s + 0.3,
        "constrained_bound": s + 0.1,
    }
    scored = replace(
        report._scored, ids=rows, retained_rows=rows, clusters=clusters, **point_bounds
    )
    return add_search_result(replace(report, _scored=scored, run=replace(report.run, n=n)))


def draw_report(report, **options):
    figure = Figure(**({"figsize": (8, 4.5), "layout": "constrained"} | options))
    ax = figure.subplots()
    assert report.plot(ax) is figure
    figure.draw_without_rendering()
    return ax


def assert_apart(texts):
    boxes = [element.get_window_extent() for element in texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_the_text_leads_with_the_answer(report):
    report = add_search_result(report)
    verdict, line, clusters, _, bounds, _ = str(report).split("\n\n")
    assert " ".join(verdict.split()) == report.verdict
    assert line.splitlines() == [
        " | ".join(ON_THE_LINE),
        "The upper bound is proved for any clustering into 5 clusters of 6 points or more.",
    ]
    assert (clusters.split()[0], bounds.split()[0]) == ("Cluster", "Best")


def test_the_line_omits_what_was_not_computed(report):
    line, caption = str(report).split("\n\n")[1].splitlines()
    score, upper_bound = re.fullmatch(r"This clustering (\S+) \| Upper bound (\S+)", line).groups()
    assert score == f"{report.asw:.3f}"
    assert 0 <= float(upper_bound) - report.bounds["n_clusters"] < 0.001
    assert caption.endswith("any clustering into 5 clusters.")
    assert "\nThis clustering 0.300 | Best found 0.300 | Upper bound 0.413\n" in str(
        add_search_result(report, 0.3, 0.3, baseline=None)
    )


def test_a_long_verdict_fits_a_terminal(report):
    report = add_search_result(replace(report, run=replace(report.run, n_noise=9)), 0.18, 0.18)
    lines = str(report).split("\n\n")[0].splitlines()
    assert len(report.verdict) > 200
    assert " ".join(lines) == report.verdict
    assert any(line.startswith("Nothing higher was found, which is no proof") for line in lines)
    assert max(map(len, str(report).splitlines())) <= 100


def test_the_figure_draws_the_line(report):
    ax = draw_report(add_search_result(report))
    assert [element.get_text().replace("\n", " ") for element in ax.texts] == ON_THE_LINE
    heights = {tuple(line.get_ydata()) for line in ax.lines}
    assert heights >= {(0.17, 0.2), (0.3155, 0.3155), (0.3164, 0.3164), (0.4121, 0.4121)}
    assert "5 clusters of 6 points or more" in ax.get_legend().get_title().get_text()


@pytest.mark.parametrize("scores", [(0.99, 0.99, 1, (0.98, 0.99)), (-0.4, 0, 0.1, (0, 0.1))])
@pytest.mark.parametrize("options", [{}, {"figsize": (5, 3), "layout": None}])
def test_the_labels_of_close_scores_stay_apart_and_in_the_figure(report, scores, options):
    ax = draw_report(add_search_result(report, *scores), **options)
    assert_apart(ax.texts)
    for text in ax.texts:
        assert ax.figure.bbox.count_contains(text.get_window_extent().corners()) == 4


@pytest.mark.parametrize("count", [4, 30, 80, 300])
@pytest.mark.parametrize("name", [str, "WIDE MEMORY CELLS {}".format])
def test_the_names_of_many_clusters_stay_apart(report, count, name):
    sizes = np.random.default_rng(0).geometric(0.02, count)
    ax = draw_report(resize_clusters(report, sizes, name))
    assert len(ax.get_xticklabels()) >= min(count / 2, 12)
    assert_apart(ax.get_xticklabels())
    assert_apart(ax.texts)


@pytest.mark.parametrize(
    "sizes", [[20] * 300, [9000, *[1] * 8, 9000], [9] * 1300 + [9000, *[1] * 8, 9000], [2] * 10800]
)
def test_neighbouring_clusters_differ_in_colour(report, sizes):
    _, _, *coloured = draw_report(resize_clusters(report, sizes)).patches
    colours = np.argmax([element.get_data().values for element in coloured], axis=0)
    starts = coloured[0].get_data().edges[:-1]
    clusters = np.searchsorted(np.cumsum(sizes), starts, side="right")
    np.testing.assert_array_equal(np.diff(colours) != 0, np.diff(clusters) != 0)
    of_the_large = np.take(sizes, clusters) == 9000
    assert len(set(colours[of_the_large])) == sizes.count(9000)


def test_a_page_holds_the_whole_report_and_needs_nothing_else(report, tmp_path):
    report, path = add_search_result(report), tmp_path / "page.html"
    page = Page(markup := report.to_html(str(path)))
    assert markup == path.read_text("utf-8") == report.to_html()
    for text in (
        report.verdict,
        " ".join(ON_THE_LINE),
        "Metric: euclidean",
        "Gaussian distribution",
    ):
        assert text in page.text
    assert "Best found" in page.texts_of_figure(0)
    assert [address[:5] for address in page.addresses] == ["data:"]
    assert not page.tags & {"script", "link", "iframe"}
    assert "url(" not in markup
    assert {"Cluster", "any clustering into 5 clusters"} <= {row[0] for row in page.rows}


def test_the_worst_points_are_named_past_the_noise():
    labels = np.where(np.arange(60) < 3, -1, LABELS)
    s = oracle.compute_silhouettes(oracle.compute_distances(X[3:]), labels[3:])
    rows = Page(gb.evaluate(X, labels, ids=IDS, search=False).to_html()).rows
    worst = [row for row in rows if row[0] in IDS]
    assert worst[0] == ["p7", "0", "2", f"{s.min():.3f}"]
    assert [row[0] for row in worst] == [IDS[3 + i] for i in np.argsort(s)[:20]]


def test_a_notebook_shows_less_and_needs_no_matplotlib(report, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("matplotlib")]:
        monkeypatch.setitem(sys.modules, name, None)
    view = Page((report := add_search_result(report))._repr_html_())
    assert view.text.startswith(f"{report.verdict} {' '.join(ON_THE_LINE)}")
    assert sum(row[0] in IDS for row in view.rows) == 5
    with pytest.raises(ImportError, match=r"gpubound\[plot\]"):
        report.to_html()


def test_labels_and_ids_stay_text():
    names = np.array(["<i>x</i>&amp;", "$\\no{$", "東京", "\x1b[2J", "$body"])
    report = gb.evaluate(X, names[LABELS], ids=[MARKUP + element for element in IDS], search=False)
    page, expected_names = Page(report.to_html()), {*names[:3], "'\\x1b[2J'", "$body"}
    for element in (page, Page(report._repr_html_())):
        assert not element.tags & {"script", "i"}
        assert {*expected_names, f"{MARKUP}p7"} <= set(element.texts)
    assert expected_names <= set(page.texts_of_figure(0))


def test_a_page_of_many_points_and_clusters_is_small(report):
    markup = replace(resize_clusters(report, [100] * 1000), found=None).to_html()
    assert len(markup) < 400_000
    assert "and 900 more" in markup


def test_a_page_is_written_atomically(report, tmp_path, monkeypatch):
    def fail(path, *arguments):
        path.write_bytes(b"half")
        raise OSError("no space left")

    with pytest.raises(FileNotFoundError, match=r"nowhere.page\.html"):
        report.to_html(tmp_path / "nowhere" / "page.html")
    (path := tmp_path / "page.html").write_text("old")
    monkeypatch.setattr(Path, "write_text", fail)
    with pytest.raises(OSError, match="no space left"):
        report.to_html(path)
    assert [element.read_text() for element in tmp_path.iterdir()] == ["old"]


@pytest.mark.usefixtures("_change_to_tmp_path")
class TestCommands:
    def test_a_page_says_what_was_read(self):
        assert run_command("evaluate --labels group --scale --report out.html").exit_code == 0
        page = Page(Path("out.html").read_text("utf-8"))
        assert "Silhouette report: a&lt;.csv" in page.texts
        assert f"Columns, standardised, from row 2: x, y, {MARKUP}" in page.texts
        assert {"Labels read: group", "p7"} <= set(page.texts)
        assert "without scaling" not in page.text
        assert "script" not in page.tags

    def test_the_page_of_a_sweep_adds_its_ranking(self):
        assert run_command("sweep --labels group --k 4:5 --json --report out.html").exit_code == 0
        page = Page(Path("out.html").read_text("utf-8"))
        assert "(k=5, the best of 3)" in page.text
        assert {"group", "k=4", "k=5"} <= {row[0] for row in page.rows}
        assert len(page.addresses) == 2
        for once in ("Metric: euclidean", "The upper bound is proved", "without scaling"):
            assert page.text.count(once) == 1

    @pytest.mark.parametrize("command", ["evaluate", "sweep"])
    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            ("--report out.html --sample-size 20", "--report need every row"),
            ("--report link.html", "is an input"),
            ("--report out.pdf", "must end in one of .html"),
            ("--report nowhere/out.html", "cannot write"),
            ("--report out.html", "gpubound[plot]: pip install matplotlib"),
        ],
    )
    def test_a_report_path_is_validated_before_computing(
        self, monkeypatch, command, options, cause
    ):
        Path("link.html").symlink_to("a&lt;.csv")
        monkeypatch.setitem(sys.modules, "matplotlib", None)
        result = run_command(f"{command} --labels group {options}")
        assert (result.exit_code != 0, result.stdout) == (True, "")
        assert cause in result.stderr

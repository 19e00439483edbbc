"""Tables 2 and 4 of Sträng and Dinh, arXiv:2509.08625, with the tighter bounds beside them."""

import argparse
import json
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_blobs

import gpubound as gb

# Points, features, centres and spread, then the silhouette and the bound that the paper gives.
TABLE_2 = [
    (400, 64, 5, 6, 0.249, 0.376),
    (400, 64, 2, 2, 0.673, 0.673),
    (400, 128, 7, 3, 0.522, 0.566),
    (1000, 300, 5, 2, 0.668, 0.678),
    (10_000, 32, 20, 2, 0.626, 0.774),
    (10_000, 1024, 20, 4, 0.417, 0.454),
]


def compute_row(X, labels, metric, published):
    report = gb.evaluate(X, labels, metric=metric, search=False)
    values = {"ASW": report.asw, "UB": report.bounds["any"]}
    if "m" in published:
        values["UB_m"] = gb.upper_bound(X, published["m"], metric=metric)
    columns = {"K": report.n_clusters}
    for key, value in values.items():
        columns |= {key: value, f"paper's {key}": published[key]}
    tighter = {"for K": report.bounds["n_clusters"], "for sizes": report.bounds["cluster_sizes"]}
    return columns | tighter


def compute_table_2():
    for n, d, centres, spread, asw, bound in TABLE_2:
        X, labels = make_blobs(n, d, centers=centres, cluster_std=spread, random_state=0)
        yield (
            f"{n}-{d}-{centres}-{spread}",
            compute_row(X, labels, "euclidean", {"ASW": asw, "UB": bound}),
        )


def compute_table_4(directory):
    entries = json.loads((directory / "expected.json").read_text())
    for path in sorted(directory.glob("*.csv")):
        table, entry = pd.read_csv(path), entries[path.stem]
        keys = {"ASW": "asw", "UB": "ub", "UB_m": "ub_m", "m": "min_cluster_size"}
        published = {key: entry["paper"][name] for key, name in keys.items()}
        X = table.drop(columns=["class", "cluster"])
        yield path.stem, compute_row(X, table["cluster"], entry["metric"], published)


def print_table(title, rows):
    frame = pd.DataFrame.from_dict(dict(rows), orient="index")
    print(f"{title}\n{frame.to_string(float_format='{:.3f}'.format)}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", nargs="?", type=Path, help="Table 4's NAME.csv and expected.json"
    )
    directory = parser.parse_args().directory
    print_table("Table 2", compute_table_2())
    if directory:
        print_table("Table 4", compute_table_4(directory))

"""Write scikit-learn's copy of the Wine data to the CSV file named on the command line."""

import sys
from pathlib import Path

from sklearn.datasets import load_wine

CREDIT = (
    "Wine, by S. Aeberhard and M. Forina. UCI Machine Learning Repository, "
    "doi:10.24432/C5PC7J, CC BY 4.0."
)

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
wine = load_wine(as_frame=True)
wine.data.assign(cultivar=wine.target_names[wine.target]).to_csv(path, index=False)
print(f"Wrote {path}: {CREDIT}\n")

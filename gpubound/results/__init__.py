"""The data of the results. `gpubound.api.results` adds the methods that render them."""

from gpubound.results.batches import BatchSilhouetteData
from gpubound.results.estimate import EstimateData, Interval, RankedEstimatesData
from gpubound.results.improvement import Baseline, ImprovementData
from gpubound.results.points import PointScores
from gpubound.results.report import ReportData, SweepData
from gpubound.results.run import Run

"""Scoring of predicted scene graphs under the standard protocols.

`Evaluator` computes every metric from graphs in memory. `evaluate` reads a dataset, obtains each method's
predictions, passes them to an `Evaluator` and writes the report.
"""

from sgtool.evaluation.bootstrap import bootstrap_interval
from sgtool.evaluation.evaluator import Evaluator, Metrics, image_hits, recall
from sgtool.evaluation.report import Report
from sgtool.evaluation.run import evaluate

__all__ = ["Evaluator", "Metrics", "Report", "bootstrap_interval", "evaluate", "image_hits", "recall"]

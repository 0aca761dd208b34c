"""From runs and tables of answers to scores, tables, figures and a page. No model is loaded, and no torch.

with open_source("medqa.run") as source:
    print(to_json(Report.of([source]))["accuracy"])
"""

from marc_engine.reports.data import to_json
from marc_engine.reports.report import Report
from marc_engine.reports.scorecard import Method
from marc_engine.reports.source import AnswerSource, open_source

__all__ = ["AnswerSource", "Method", "Report", "open_source", "to_json"]

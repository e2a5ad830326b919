"""Guards against lists and copied code that drift apart. They parse source, and never run it.

from tensorferry import guard

def test_remat_tags():
    guard.tags("src/maxtext").check()
"""

from tensorferry.guard.command import main
from tensorferry.guard.copies import DriftReport, drift, drift_pairs
from tensorferry.guard.remat import TagReport, tags
from tensorferry.guard.report import Finding, Report

__all__ = ["DriftReport", "Finding", "Report", "TagReport", "drift", "drift_pairs", "main", "tags"]

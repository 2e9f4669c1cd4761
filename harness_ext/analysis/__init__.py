"""Conclusions from saved runs: comparisons, rankings, and the paper's findings."""

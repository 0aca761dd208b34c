"""Comparisons with other engines, timings and studies. They run from a clone, and are not installed."""

"""Datasets: the Dataset class, the format registry and conversion."""

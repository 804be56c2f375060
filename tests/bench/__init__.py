"""Measurements, which ./dev bench runs in a lab."""

"""Simulated plants with known truth, measured under field conditions."""

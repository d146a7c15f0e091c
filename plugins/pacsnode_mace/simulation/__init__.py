"""Simulated patients, and the method checked against their truth."""

"""Giving a buffer another size or layout."""

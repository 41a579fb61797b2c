"""Cheaper forms of indexes and guards."""

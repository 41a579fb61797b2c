"""Rescheduling: lift a nest to what it computes, then build a new nest for a processor."""

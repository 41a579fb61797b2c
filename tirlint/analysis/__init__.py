"""What a function does: its statements, accesses, effects, dataflow and counts."""

"""What TileLang's tracer makes of a function: its source forms, in those of its dumps."""

"""From terms to the typed tree. `functions.read` is the way in."""

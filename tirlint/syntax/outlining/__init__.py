"""From a text to its units, without parsing them. `search.outline` is the way in."""

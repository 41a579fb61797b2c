"""From a unit's text to nested lines of untyped terms: `script` and `braces` are the ways in."""

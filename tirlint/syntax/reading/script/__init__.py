"""TVMScript's statements."""

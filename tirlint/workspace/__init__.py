"""The user's machine: files, settings and the cache."""

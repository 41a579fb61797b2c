"""The user's machine: files, settings, the cache and worker processes."""

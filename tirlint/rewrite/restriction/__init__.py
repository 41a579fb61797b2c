"""Running only the iterations that matter."""

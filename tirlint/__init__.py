"""Find, count and remove the waste in printed tensor programs."""

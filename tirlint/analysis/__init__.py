"""What a function reads, writes and computes."""

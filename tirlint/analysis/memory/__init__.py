"""What caches hold: their live cells, windows, zeros and copies."""

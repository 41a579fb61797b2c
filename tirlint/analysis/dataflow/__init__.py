"""Which store each read sees, and which stores reach a result.

`uses` follows values through expressions, and `flows` through memory. `boxes` clears ordinary code
before any set is built. The other modules each put one question to them.
"""

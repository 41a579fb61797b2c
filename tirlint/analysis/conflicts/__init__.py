"""Which accesses to one cell nothing orders: races, lanes that depend on each other, barriers."""

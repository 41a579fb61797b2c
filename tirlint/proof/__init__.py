"""The claims that make a rewrite legal, and the driver that proves them of the finished tree."""

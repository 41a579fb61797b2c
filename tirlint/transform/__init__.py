"""Changes to a tree that prove nothing: whoever uses one answers for the result."""

"""Partial evaluation of the Python in and around a kernel, on its syntax tree.

Nothing is imported or run. What the file shows is worked out, what it does not becomes a symbol or
a call of unknown effect, and the TVMScript that remains goes to the ordinary reader.
"""

"""`python -m tirlint`."""

from tirlint.cli import script

script()

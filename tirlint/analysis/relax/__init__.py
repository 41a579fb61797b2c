"""How often each entry point of a Relax module calls each kernel, read from its text."""

from tirlint.analysis.relax.calls import Calls, EntryPoint, entry_points
from tirlint.analysis.relax.tallies import Times

__all__ = ["Calls", "EntryPoint", "Times", "entry_points"]

"""From trees back to text: a node alone, an edit to a unit, or whole functions."""

from tirlint.syntax.printing.functions import to_script
from tirlint.syntax.printing.splicing import show, splice
from tirlint.syntax.printing.style import Unprintable

__all__ = ["Unprintable", "show", "splice", "to_script"]

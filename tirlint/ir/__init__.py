"""The typed tree: its nodes and types, and modules such as `build` and `trees` to work on them."""

from tirlint.ir.dtypes import *  # noqa: F403
from tirlint.ir.nodes import *  # noqa: F403

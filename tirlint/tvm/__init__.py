"""tirlint inside a TVM build. This package alone needs TVM, 0.25 or later."""

from tirlint.tvm.instrument import Blame
from tirlint.tvm.passes import ReadBackWarning, fix_pass, pipeline

__all__ = ["Blame", "ReadBackWarning", "fix_pass", "pipeline"]

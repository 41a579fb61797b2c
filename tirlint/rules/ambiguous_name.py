from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis.kernel import Kernel
from tirlint.rules.registry import Finding, rule
from tirlint.transform.declined import Declined


@rule("TIR904", "ambiguous-name", about_text=True)
def ambiguous_name(kernel: Kernel) -> Iterator[Finding]:
    """One printed name stands for two live variables.

    The C-like printer shows only a variable's name hint, so in nested loops that share a name,
    `(k + k)` may be the sum of two different variables. The text cannot say which is meant, so
    no other rule looks at the function and nothing in it is fixed.

    ## Example

    ```
    for (i, 0, 4) {
      for (i, 0, 8) {
        B[((i*8) + i)] = A[((i*8) + i)]
      }
    }
    ```

    ## In the schedule

    Give each axis its own name, or print with TVM 0.7 or later, which adds a suffix.
    """
    ambiguities = kernel.function.ambiguities
    for name in dict.fromkeys(ambiguity.name for ambiguity in ambiguities):
        uses = [ambiguity for ambiguity in ambiguities if ambiguity.name == name]
        yield Finding(
            uses[0].use,
            f"`{name}` names {len(uses[0].bindings)} live variables, "
            f"so {len(uses)} of its uses could mean either",
            help="give each axis its own `name=`, or print with TVM 0.7 or later",
            fix=Declined("nothing in this function is analysed or fixed"),
        )

"""Which variables hold data, and which take part in an index or a guard."""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import trees


class Roles:
    def __init__(self, body: ir.Body) -> None:
        nodes = list(trees.walk(*body))
        lets = [node for node in nodes if isinstance(node, ir.Let | ir.LetIn)]
        self.data: set[ir.Var] = set()  # Their values come from memory.
        for let in lets:
            if not self.is_pure(let.value):
                self.data.add(let.var)
        self.indexes: set[ir.Var] = set()  # The others, if an index or a guard uses them.
        for node in nodes:
            match node:
                case ir.Load(indices=uses) | ir.Store(indices=uses):
                    self.indexes.update(trees.find(ir.Var, *uses))
                case ir.For(start=start, stop=stop):
                    self.indexes.update(trees.find(ir.Var, start, stop))
                case ir.If(test) | ir.While(test) | ir.Select(test) if self.is_pure(test):
                    self.indexes.update(trees.find(ir.Var, test))
        self.indexes -= self.data
        for let in reversed(lets):
            if let.var in self.indexes:
                self.indexes.update(trees.find(ir.Var, let.value))

    def is_pure(self, expr: ir.Expr) -> bool:
        """Whether it depends on loop variables and symbols alone."""
        return not any(
            type(node) is ir.Load or type(node) is ir.Call or node in self.data
            for node in trees.walk(expr)
        )

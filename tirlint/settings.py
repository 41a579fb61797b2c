"""What a user can choose, whether by flag, by settings file or by keyword."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Thresholds:
    """How much `diff` lets a function grow, in percent."""

    cost: float = 5
    on_chip: float = 25


@dataclass(frozen=True, slots=True)
class Settings:
    select: tuple[str, ...] = ()  # Rule names, codes or `all`. Empty is every rule, by default.
    ignore: tuple[str, ...] = ()
    function: str | None = None
    dialect: str | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)  # For counts; no fix relies on them.
    target: str | None = None  # None leaves it to the function's own attribute, then the host.
    strict_float: bool = False
    dma: Mapping[str, str] = field(default_factory=dict)  # Scope to function name.
    function_ignores: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Glob to rules.
    thresholds: Thresholds = field(default_factory=Thresholds)

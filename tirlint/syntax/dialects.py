"""The printed forms of tensor IR, and what equal text means in each."""

from __future__ import annotations

from enum import Enum, StrEnum

from tirlint.errors import TirlintError
from tirlint.ir import Division, Op


class Family(Enum):
    """Dialects that share their statement syntax."""

    SCRIPT = "script"  # Python syntax.
    CLIKE = "clike"  # `for (i, 0, 8) {`
    PRIMFN = "primfn"  # `for (i: int32, 0, 8) {`
    HALIDE = "halide"  # C-like, with fewer brackets and with type prefixes.


class Bound(Enum):
    """What a loop's second number is."""

    STOP = "stop"
    EXTENT = "extent"
    LAST = "last"


class Dialect(StrEnum):
    TVMSCRIPT = "tvmscript"  # TVM 0.12 on, and TileLang: `range(`, `T.Buffer(`, `T.Ramp`.
    TVMSCRIPT_08 = "tvmscript-0.8"  # To 0.11: `T.serial(`, `T.Buffer[`, `T.ramp`, `dtype=`.
    TVMSCRIPT_07 = "tvmscript-0.7"  # As printed to November 2021: `tir.floordiv`; `%` truncates.
    PRIMFN = "primfn"  # TVM 0.7 to 0.11.
    CLIKE = "c-like"  # TVM 0.6 on: `0f`, `floordiv(a, b)`.
    CLIKE_05 = "c-like-0.5"  # To TVM 0.5: `0.000000f`, and no floor division.
    HALIDE = "halide"  # To Halide 21.
    HALIDE_22 = "halide-22"  # Loops give their last value.

    @property
    def family(self) -> Family:
        return _FAMILIES[self.partition("-")[0]]

    @property
    def bound(self) -> Bound:
        if self is Dialect.HALIDE_22:
            return Bound.LAST
        return Bound.EXTENT if self.family in (Family.CLIKE, Family.HALIDE) else Bound.STOP

    @property
    def slash(self) -> Op:
        """What `/` means between integers."""
        return Op.EUCLIDDIV if self.family is Family.HALIDE else Op.TRUNCDIV

    @property
    def percent(self) -> Op:
        """What `%` means between integers."""
        if self in (Dialect.TVMSCRIPT, Dialect.TVMSCRIPT_08):
            return Op.FLOORMOD
        return Op.EUCLIDMOD if self.family is Family.HALIDE else Op.TRUNCMOD

    @property
    def division(self) -> Division:
        """The division to write new indexes with."""
        if self.family is Family.HALIDE:
            return Division.EUCLIDEAN
        return Division.TRUNCATING if self is Dialect.CLIKE_05 else Division.FLOOR


_FAMILIES = {
    "tvmscript": Family.SCRIPT,
    "primfn": Family.PRIMFN,
    "c": Family.CLIKE,
    "halide": Family.HALIDE,
}


def dialect_named(name: str) -> Dialect:
    if name not in tuple(Dialect):
        raise TirlintError(f"unknown dialect `{name}`: choose from {', '.join(Dialect)}")
    return Dialect(name)

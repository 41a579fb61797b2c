"""C identifiers for the names in a kernel. Whatever a name holds, it stays a name."""

from __future__ import annotations

import re
from collections.abc import Iterator, KeysView
from contextlib import contextmanager

from tirlint.ir import calls

_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while
    xor xor_eq
    abort aligned_alloc alloca assert errno free i386 linux main math_errhandling memcpy memmove
    memset offsetof stderr stdin stdout unix L_tmpnam L_ctermid P_tmpdir
    allocate blockDim blockIdx dim3 dynamic_shared fault gridDim in_bounds status threadIdx
    warpSize DeviceArray
"""
_RESERVED = frozenset(_WORDS.split()) | {name + end for name in calls.MATH for end in ("", "f")}

_LIBRARY = """
    atexit atof atoi atol atoll basename bcmp bcopy bsearch bzero calloc clock clock64 ctime
    difftime dim3 div drand48 ecvt exit fclose fcvt feof fflush ffs ffsl ffsll fgets fopen fprintf
    fputs fread fseek ftell fwrite gcvt getc getenv getline getw gmtime half half2 index initstate
    labs ldiv llabs lldiv llmax llmin localtime malloc max memchr memcmp min mktime printf putc puts
    putw qsort rand random realloc remove rename rewind rindex scanf select setstate signal snprintf
    sprintf srand srandom sscanf std strcat strchr strcmp strcpy strlen system time tolower toupper
    ullmax ullmin umax umin valloc
"""
_LIBRARY_MATH = """
    canonicalize cbrt cospi cyl_bessel_i0 cyl_bessel_i1 dadd ddiv dfma dmul drem dsqrt dsub erfc
    erfcinv erfcx erfinv expm1 fadd fdim fdiv fdivide ffma finite fmax fmaximum fmaxmag fmin
    fminimum fminmag fmul fpclassify frexp fromfp fsqrt fsub gamma ilogb isgreater isless isnormal
    isunordered iszero j0 j1 jn lgamma llogb llrint llround logb lrint lround modf nan nextdown
    nexttoward nextup norm norm3d norm4d normcdf normcdfinv rcbrt remainder remquo rhypot rint rnorm
    rnorm3d rnorm4d roundeven scalb scalbln scalbn signbit significand sincos sincospi sinpi tgamma
    totalorder y0 y1 yn
"""
_LIBRARY_NAMES = frozenset(_LIBRARY.split()) | {
    name + end for name in (*_LIBRARY_MATH.split(), *calls.MATH) for end in ("", "f", "l")
}

_TAKEN = re.compile(
    r"""
    [A-Z\d_]*[A-Z]{3}[A-Z\d_]* | M_[A-Z\d_]*[A-Z]\w* | FP_\w+          # The headers' macros,
    | \w+_t | cuda[A-Z]\w+ | v[a-z\d_]{3,}_[fpsu](8|16|32|64)          # and their other names.
    | (\w+_)?(bf|[fiu])\d+x\d+ | \w*[a-z]{2}(10|2)?_(bf|[fiu])\d+      # The prelude's.
    | tirlint\w*                                                       # The runners'.
    """,
    re.VERBOSE,
)


def identifier(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:120] or "v"
    plain = f"v{plain}" if plain[0].isdigit() else plain
    return f"{plain}_" if plain in _RESERVED or _TAKEN.fullmatch(plain) else plain


def function_name(name: str) -> str:
    """The kernel's own name, unless C or its library has it already."""
    plain = identifier(name)
    return f"{plain.rstrip('_')}_kernel" if plain[-1] == "_" or plain in _LIBRARY_NAMES else plain


def is_free_name(name: str) -> bool:
    """Whether an extern function can be declared under exactly this name."""
    is_plain = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) is not None
    return is_plain and name not in _RESERVED and not name.startswith("tirlint")


def comment(text: str) -> str:
    """One line that nothing in `text` can end early or continue."""
    return "// " + re.sub(r"[^ -~]|[\\?]", " ", text).rstrip()


class Names:
    """Gives each binding a name that no other live binding has."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._live: set[str] = set()
        self._bound: list[tuple[object, str, str | None]] = []

    def __getitem__(self, key: object) -> str:
        return self._names[key]

    def keys(self) -> KeysView[object]:
        return self._names.keys()

    def bind(self, key: object, wanted: str) -> str:
        name = stem = identifier(wanted)
        number = 0
        while name in self._live:
            number += 1
            name = identifier(f"{stem}_{number}")
        self._bound.append((key, name, self._names.get(key)))
        self._live.add(name)
        self._names[key] = name
        return name

    def reserve(self, name: str) -> None:
        self._live.add(name)

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = len(self._bound)
        yield
        while len(self._bound) > outer:
            key, name, shadowed = self._bound.pop()
            self._live.remove(name)
            if shadowed is not None:
                self._names[key] = shadowed

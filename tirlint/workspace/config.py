"""Settings, checked: from `tirlint.toml`, `[tool.tirlint]` in `pyproject.toml`, or keywords."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import field, fields, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from tirlint.errors import TirlintError
from tirlint.records import record
from tirlint.rules.registry import rules_named
from tirlint.settings import Settings, Thresholds
from tirlint.syntax.dialects import dialect_named
from tirlint.targets import target_named
from tirlint.workspace import files

FILE_NAMES = ("tirlint.toml", "pyproject.toml")


@record
class Config:
    """Patterns are relative to `root`, the folder that holds the settings file."""

    root: Path
    settings: Settings = field(default_factory=Settings)
    exclude: tuple[str, ...] = ()
    file_ignores: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    baseline: str | None = None  # For `check`.

    def _matches(self, path: str, pattern: str) -> bool:
        """A pattern with no slash matches a name at any depth, and a folder matches all in it."""
        relative = Path(os.path.relpath(path, self.root))
        pattern = pattern.removeprefix("./").rstrip("/")
        names = relative.parts if "/" not in pattern else ()
        patterns = (pattern, pattern.replace("**/", ""))
        candidates = [*names, str(relative), *map(str, relative.parents[:-1])]
        return any(fnmatchcase(candidate, p) for candidate in candidates for p in patterns)

    def excludes(self, path: str) -> bool:
        return any(self._matches(path, pattern) for pattern in self.exclude)

    def ignored_in(self, path: str) -> tuple[str, ...]:
        ignores = self.file_ignores.items()
        return tuple(r for pattern, rules in ignores if self._matches(path, pattern) for r in rules)


def _typed(value: Any, kind: type | tuple[type, ...], wanted: str) -> Any:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TirlintError(f"expected {wanted}, not {value!r}")
    return value


def _flag(value: Any) -> Any:
    return _typed(value, bool, "true or false")


def _string(value: Any) -> Any:
    return _typed(value, str, "a string")


def _strings(value: Any) -> tuple[str, ...]:
    return tuple(map(_string, _typed(value, list, "a list of strings")))


def _rules(value: Any) -> tuple[str, ...]:
    rules_named(_strings(value))
    return tuple(value)


def _amount(kind: type | tuple[type, ...], value: Any) -> Any:
    if not _typed(value, kind, "a whole number" if kind is int else "a number") >= 0:
        raise TirlintError(f"expected a number from 0 up, not {value}")
    return value


def _name(lookup: Callable[[str], object], value: Any) -> Any:
    lookup(_string(value))
    return value


def _table(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: {_string(k): check(v) for k, v in _typed(value, dict, "a table").items()}


def _refuse_unknown(table: Mapping[str, Any], known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            near = get_close_matches(key, known, n=1, cutoff=0.5)
            hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(known)}"
            raise TirlintError(f"unknown key {key!r}: {hint}")


def _thresholds(value: Any) -> Thresholds:
    percent = partial(_amount, (int, float))
    keys: dict[str, tuple[str, Callable[[Any], Any]]] = {
        "max-cost-growth": ("cost", percent),
        "max-on-chip-growth": ("on_chip", percent),
        "same-results": ("same_results", _flag),
    }
    _refuse_unknown(_typed(value, dict, "a table"), keys)
    return Thresholds(**{keys[key][0]: keys[key][1](given) for key, given in value.items()})


def _threads(value: Any) -> Any:
    if not 1 <= _typed(value, int, "a whole number") < 10**9:
        raise TirlintError(f"expected a number from 1 up, not {value}")
    return value


_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "select": ("select", _rules),
    "ignore": ("ignore", _rules),
    "thorough": ("thorough", _flag),
    "exclude": ("exclude", _strings),
    "baseline": ("baseline", lambda value: _typed(value, str, "a file's name")),
    "per-file-ignores": ("file_ignores", _table(_rules)),
    "per-function-ignores": ("function_ignores", _table(_rules)),
    "sizes": ("sizes", _table(partial(_amount, int))),
    "target": ("target", partial(_name, target_named)),
    "threads": ("threads", _threads),
    "dialect": ("dialect", partial(_name, dialect_named)),
    "strict-float": ("strict_float", _flag),
    "fast-math": ("fast_math", _flag),
    "diff": ("thresholds", _thresholds),
}


def _checked(key: str, check: Callable[[Any], Any], value: Any) -> Any:
    try:
        return check(value)
    except TirlintError as error:
        raise TirlintError(f"{key}: {error}") from error


_KEYWORDS: dict[str, Callable[[Any], Any]] = dict(_KEYS.values()) | {
    "function": _string,
    "dma": _table(_string),
    "thresholds": lambda value: _typed(value, Thresholds, "a `Thresholds`"),
}


def from_keywords(keywords: Mapping[str, Any]) -> Settings:
    """A caller's settings, checked as a file's are. None leaves one at its default."""
    for name in keywords.keys() - {each.name for each in fields(Settings)}:
        raise TirlintError(f"unknown setting {name!r}")
    given = {name: _as_in_toml(value) for name, value in keywords.items() if value is not None}
    return Settings(**{name: _checked(name, _KEYWORDS[name], x) for name, x in given.items()})


def validated(settings: Settings | None) -> Settings:
    """For a build, where a mistake would otherwise show as a warning for each function."""
    if settings is None:
        return Settings()
    _typed(settings, Settings, "a `tirlint.settings.Settings`")
    from_keywords({each.name: getattr(settings, each.name) for each in fields(settings)})
    return settings


def _as_in_toml(value: Any) -> Any:
    """Any kind of mapping, sequence or whole number, such as NumPy's, becomes the plain one."""
    if isinstance(value, Mapping):
        return {key: _as_in_toml(item) for key, item in value.items()}
    if isinstance(value, str | bool):
        return value
    if isinstance(value, Sequence | Set):
        return list(value)
    return int(value) if isinstance(value, Integral) else value


def load(path: Path) -> Config | None:
    """None for a `pyproject.toml` that says nothing about tirlint."""
    source = files.read(str(path))
    with source.errors():
        try:
            table: Any = tomllib.loads(source.text.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise TirlintError(f"not valid TOML: {error}") from error
        if path.name == "pyproject.toml":
            table = _typed(table.get("tool", {}), dict, "a table").get("tirlint")
        if table is None:
            return None
        _refuse_unknown(_typed(table, dict, "a table"), _KEYS)
        values = {_KEYS[key][0]: _checked(key, _KEYS[key][1], x) for key, x in table.items()}
    own = {
        name: values.pop(name) for name in ("exclude", "file_ignores", "baseline") if name in values
    }
    return Config(path.absolute().parent, Settings(**values), **own)


class Choices:
    """The settings for any path: those of the nearest settings file, under the command line's."""

    def __init__(self, overrides: Mapping[str, Any], fixed: Config | None = None) -> None:
        self._overrides, self._fixed = overrides, fixed
        self._found: dict[Path, Config] = {}

    def _nearest(self, folder: Path) -> Config:
        if folder not in self._found:
            candidates = (folder / name for name in FILE_NAMES)
            found = next(filter(None, (load(c) for c in candidates if os.path.isfile(c))), None)
            at_top = folder.parent == folder
            self._found[folder] = found or (
                Config(folder) if at_top else self._nearest(folder.parent)
            )
        return self._found[folder]

    def config(self, path: str) -> Config:
        absolute = Path(os.path.abspath(path))
        return self._fixed or self._nearest(absolute if os.path.isdir(path) else absolute.parent)

    def excludes(self, path: str) -> bool:
        return self.config(path).excludes(path)

    def baseline(self, path: str) -> str | None:
        config = self.config(path)
        return os.path.relpath(config.root / config.baseline) if config.baseline else None

    def settings(self, path: str) -> Settings:
        config = self.config(path)
        stored, given = config.settings, replace(config.settings, **self._overrides)
        ignore = (*stored.ignore, *self._overrides.get("ignore", ()), *config.ignored_in(path))
        if "select" in self._overrides:  # As in ruff, it overrides the file's `ignore` too.
            ignore = ignore[len(stored.ignore) :]
        return replace(given, ignore=ignore, sizes={**stored.sizes, **given.sizes})

    def settings_if_needed(self, source: files.SourceFile) -> Settings:
        """A text with no kernel needs none, so a malformed settings file does not stop it."""
        try:
            return self.settings(source.path)
        except TirlintError:
            if source.outline(Settings()).units:
                raise
            return Settings()

"""Coverage-guided fuzzing of the readers, the rules and the fixer. It needs `pip install atheris`.

    python benchmarks/fuzz.py [--readers] -max_total_time=300 [LIBFUZZER OPTIONS]

`--readers` only reads and prints, which is many times faster than also fixing and running.
It stops at the first traceback, hang, unreadable print or changed result, and libFuzzer saves that
input as `crash-*` or `timeout-*` in the working directory. Reduce it, and keep it as a fixture.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

READERS_ONLY = "--readers" in sys.argv  # libFuzzer ignores options with two dashes.

with atheris.instrument_imports(include=["tirlint"]):
    from support.mutations import assert_reads_back, assert_survives, mutated, seeds

    from tirlint.errors import TirlintError
    from tirlint.limits import allow_deep_trees

    CORPUS = seeds()  # This imports the rules.

DEFAULTS = ["-timeout=60", "-max_len=4096", "-rss_limit_mb=3000"]


def mutate(data: bytes, limit: int, seed: int) -> bytes:
    """Bytes try the readers. Whole tokens get past them, to the rules."""
    random = Random(seed)
    if random.random() < 0.5:
        return bytes(atheris.Mutate(data, limit))
    return mutated(data.decode(errors="ignore"), random).encode()[:limit]


def try_one(data: bytes) -> None:
    text = data.decode(errors="ignore")
    if READERS_ONLY:
        with suppress(TirlintError):
            assert_reads_back(text)
    else:
        assert_survives(text)


def main() -> None:
    allow_deep_trees()
    with tempfile.TemporaryDirectory() as corpus:
        for number, text in enumerate(CORPUS):
            Path(corpus, str(number)).write_text(text)
        arguments = [sys.argv[0], *DEFAULTS, *sys.argv[1:], corpus]
        atheris.Setup(arguments, try_one, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

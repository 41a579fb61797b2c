"""Coverage-guided fuzzing of the readers, the rules and the fixer. It needs `pip install atheris`.

    python benchmarks/fuzz.py -max_total_time=300 [LIBFUZZER OPTIONS]

It stops at the first traceback, hang, unreadable print or changed result, and libFuzzer saves that
input as `crash-*` or `timeout-*` in the working directory. Reduce it, and keep it as a fixture.
"""

import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

with atheris.instrument_imports(include=["tirlint"]):
    from support.mutations import assert_survives, mutated, seeds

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
    assert_survives(data.decode(errors="ignore"))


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

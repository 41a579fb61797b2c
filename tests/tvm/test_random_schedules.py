"""Real TVM schedules random programs, and judges what `fix` and `optimize` make of them.

`TIRLINT_SEEDS=100:1000 pytest tests/tvm/test_random_schedules.py` runs long.
"""

import json

import pytest
from support.soundness import chosen_seeds
from support.tools import ROOT, run_with_tvm

JUDGE = ROOT / "tests" / "support" / "judged_by_tvm.py"


@pytest.mark.parametrize(("version", "default"), [(25, range(10)), (27, range(160, 180))])
def test_tvm_builds_the_new_text_and_gets_the_same_results(version, default):
    seeds = chosen_seeds(default)
    report = json.loads(run_with_tvm(version, JUDGE, seeds.start, seeds.stop))
    assert not report["failures"], "\n".join(report["failures"])
    done = list(map(set, report["done"].values()))
    assert len(done) > len(seeds) * 0.75
    assert sum("rescheduled" in each for each in done) > len(done) / 3
    assert sum(bool(each - {"rescheduled"}) for each in done) > len(done) / 3

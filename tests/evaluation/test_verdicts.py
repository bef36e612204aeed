from collections import defaultdict
from types import SimpleNamespace

import pytest

from rlnlg.evaluation.verdicts import conclusions


def system(name, role, versus):
    plain = dict.fromkeys(("verdict", "opponent", "budget", "identical", "rewarded_with_primary"))
    return plain | {"name": name, "role": role, "versus": versus, "metrics": {"score": {}}, "flags": []}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("gain", "p", "expected"),
    [
        (2, 0.01, ["rl is ahead of the control"]),
        (
            2,
            0.3,
            ["rl is not shown to differ from the control", "The trivial baseline copy is not shown to differ from rl"],
        ),
        (
            -2,
            0.3,
            ["rl is not shown to differ from the control", "The trivial baseline copy is not shown to differ from rl"],
        ),
        (-2, 0.01, ["rl is behind the control", "The trivial baseline copy does better than rl"]),
    ],
)
def test_a_system_is_placed_against_the_control_and_the_baseline(gain, p, expected, sign):
    found = {"delta": sign * gain, "ci": [-3, 3], "p": p}
    systems = [system("mle", "system", {}), system("rl", "system", {"more": found, "copy": found})]
    systems += [system("more", "control", {}), system("copy", "baseline", {})]
    _, lines = conclusions(systems, SimpleNamespace(name="score", higher_is_better=sign > 0), defaultdict(str))
    assert [line.split(" (")[0].split(", MLE continued")[0] for line in lines] == expected

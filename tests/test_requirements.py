"""The bounds in pyproject.toml admit the tested versions, and none that is known not to work."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {canonicalize_name(one.name): one.specifier for one in map(Requirement, PROJECT["dependencies"])}


def test_the_tested_versions_are_within_the_bounds():
    pins = [line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
    assert [name for name, version in pins if version not in REQUIRED.get(canonicalize_name(name), [version])] == []


@pytest.mark.parametrize(
    ("name", "version"),
    [pytest.param("nltk", "3.9", id="cannot be imported"), pytest.param("ray", "2.62", id="may move private names")],
)
def test_a_version_that_may_not_work_is_outside_them(name, version):
    assert version not in REQUIRED[name]

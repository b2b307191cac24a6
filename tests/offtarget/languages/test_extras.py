import tomllib

import pytest

from harness.evaluate.runner.loader import finding_for
from harness.offtarget.languages import EXTRAS
from tests.paths import ROOT


def test_the_advice_installs_what_the_extras_do():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert list(EXTRAS.values()) == extras["helion"] + extras["cute"]


@pytest.mark.parametrize("module", EXTRAS)
def test_a_missing_or_broken_extra_is_unchecked_with_its_install_command(module, tmp_path):
    with pytest.raises(ValueError) as broken:
        exec("raise ValueError", {"__name__": module})
    for error in (ModuleNotFoundError(name=module), broken.value):
        finding = finding_for(error, tmp_path / "submission.py")
        assert finding.severity == "unchecked"
        assert f"-m pip install {EXTRAS[module]} torch==" in finding.message

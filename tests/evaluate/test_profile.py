"""`kettle profile`, on the fake GPU and with a script in the place of `ncu`."""

import sys
from pathlib import Path

import pytest

from tests.fake_gpu import FakeGpu, write_template
from tests.in_process import run_command

RAW = """\
"ID","Kernel Name","gpu__time_duration.sum","sm__throughput.avg.pct_of_peak_sustained_elapsed",\
"lts__t_sector_hit_rate.pct","smsp__average_warps_issue_stalled_barrier_per_issue_active.ratio",\
"smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio"
"","","ns","%","%","inst","inst"
"0","void fill<float>(float *)","1000","1.5","n/a","0","0"
"1","void sum<4>(const float *, int)","89,856","30.22","66.58","1","3"
"""
DETAILS = """\
"ID","Metric Name","Rule Name","Rule Type","Rule Description","Estimated Speedup Type",\
"Estimated Speedup"
"0","","Small","OPT","The grid is small.","global","90"
"1","Duration",
"1","","Issue","OPT","Few warps are ready.","local","80"
"1","","Stride","OPT","Loads are strided. See the guide (https://example.com/a.html) for more.",\
"global","64.67"
"1","","Pipes","INF","All is well.","",""
"1","","SOLBottleneck","INF","Memory is the limit.","",""
"""
NCU = """#!{python}
import pathlib, sys
options = dict(word.partition("=")[::2] for word in sys.argv[1:] if word.startswith("--"))
if "--import" in options:
    print({{"raw": {raw!r}, "details": {details!r}}}[options["--page"]], end="")
elif options.get("--kernel-name") == "regex:absent":
    print("==WARNING== No kernels were profiled.")
else:
    pathlib.Path(options["--export"]).write_text(options["--clock-control"])
"""


@pytest.fixture
def profile(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (ncu := tmp_path / "ncu").write_text(
        NCU.format(python=sys.executable, raw=RAW, details=DETAILS)
    )
    ncu.chmod(0o755)

    def run(*arguments, fault=None, cards=1):
        FakeGpu(tmp_path / "log", cards).install(monkeypatch.setattr)
        write_template(tmp_path, f"dict(fault={fault!r})", {"block": 1, "warps": 1})
        return run_command(capsys, "profile", "start", *arguments)

    return run


def test_it_gives_each_launchs_figures_and_saves_the_report(profile):
    report = profile("--json").json
    assert (report["verdict"], Path(report["report"]).read_text()) == ("pass", "none")
    _, kernel = report["kernels"]
    assert kernel["figures"] == {"time_ns": 89856, "compute": 30.22, "l2_hits": 66.58}
    assert list(kernel["stalls"].items()) == [("long_scoreboard", 0.75), ("barrier", 0.25)]
    hints = [(hint["rule"], hint["gain"]) for hint in kernel["hints"]]
    assert hints == [("SOLBottleneck", None), ("Stride", 64.67), ("Issue", None)]


def test_it_prints_advice_only_for_kernels_that_take_time(profile):
    printed = profile().stdout
    assert "89.86" in printed and "75% long scoreboard, 25% barrier" in printed
    assert "[Stride] (up to 65% less time) Loads are strided. See the guide for more." in printed
    assert "The grid is small" not in printed


@pytest.mark.parametrize(
    ("options", "setting", "status", "words", "kernels"),
    [
        ([], {"fault": "wrong"}, 1, "planted", 2),
        ([], {"fault": "build"}, 1, "planted", 0),
        ([], {"cards": 0}, 3, "CPU is no NVIDIA GPU", 0),
        (["--kernel", "absent"], {}, 3, "No kernels were profiled", 0),
    ],
)
def test_it_says_what_is_amiss(profile, options, setting, status, words, kernels):
    result = profile("--json", *options, **setting)
    assert (result.status, len(result.json["kernels"])) == (status, kernels)
    assert words in result.json["findings"][0]["message"]

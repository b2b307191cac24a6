import re
import tracemalloc
from base64 import b64decode
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote

import pytest

from harness.files import content_hash
from harness.findings import Verdict
from harness.problems import find_problem
from harness.report.chart import draw
from harness.report.floors import floor_of
from harness.report.series import build_series
from harness.results import ledger
from harness.results.ledger import CaseRecord, Run
from harness.workspace import Workspace
from tests.in_process import run_command

GEMM = find_problem("amd-mxfp4-mm")
H100 = "NVIDIA H100 80GB HBM3"
HOSTILE = '</td><script>alert("é")</script> $\\nope{$ {{ 7 * 7 }}'


def run_of(name, time_ns, device="MI355X", mode="benchmark", verdict=Verdict.PASS, **more):
    cases = [CaseRecord(case=case, verdict=verdict, mean_ns=time_ns) for case in GEMM.benchmarks]
    fields = {"problem": GEMM.name, "sha256": f"hash-of-{name}", "cases": cases} | more
    score = time_ns if verdict == Verdict.PASS else None
    return Run(
        command="submit", target=name, device=device, mode=mode, verdict=verdict, score_ns=score,
        **fields,
    )  # fmt: skip


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page_of(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def build(*runs):
        for run in runs:
            ledger.append(Workspace(), run)
        assert run_command(capsys, "report").status == 0
        return Page("results/report.html")

    return build


def test_devices_modes_and_secret_runs_never_share_a_series():
    runs = [
        run_of("a", 9000),
        run_of("a", 11000),
        run_of("a", 12000, mode="leaderboard"),
        run_of("a", 1000, mode="leaderboard", secret=True),
        run_of("a", 60000, H100, "local"),
        run_of("a", None, "CPU", "local"),
    ]
    assert {(s.device, s.mode): s.best.score_ns for s in build_series(runs)} == {
        ("MI355X", "benchmark"): 10000,
        ("MI355X", "leaderboard"): 12000,
        (H100, "local"): 60000,
    }


def test_an_edited_variant_gets_a_new_row():
    (series,) = build_series([run_of("a", 9000), run_of("a", 7000, sha256="edited")])
    assert [row.score_ns for row in series.rows] == [7000, 9000]


def test_a_source_that_failed_a_secret_run_is_never_the_best():
    failed = run_of("quick", None, mode="leaderboard", verdict=Verdict.FAIL, secret=True)
    (series,) = build_series([run_of("quick", 5000), failed, run_of("right", 9000)])
    assert (series.best.name, series.best_times_ns) == ("right", [9000] * 6)
    assert [point.counts for point in series.points] == [False, True]


def test_a_ranked_score_whose_secret_job_was_lost_is_not_shown():
    ranked = {"mode": "leaderboard", "time": "2026-03-10T08:00:00.000+00:00"}
    lost = run_of("a", None, verdict=Verdict.UNCHECKED, secret=True, **ranked)
    assert build_series([run_of("a", 5000, **ranked), lost]) == []


def test_floors_are_labelled_and_belong_to_one_device():
    floor = floor_of(GEMM, "MI355X")
    # (16, 2112, 7168) moves 229,376 + 8,042,496 + 67,584 bytes.
    assert (floor.kind, floor.times_ns[1]) == ("computed", pytest.approx(8_339_456 / 8000))
    assert floor_of(GEMM, H100).kind == "measured"
    assert floor_of(GEMM, "NVIDIA H100 PCIe") is None
    moe = floor_of(find_problem("amd-moe-mxfp4"), "MI355X")
    assert moe.times_ns[-1] == pytest.approx((33 * 23_396_352 + 14_680_064) / 8000)


def test_the_page_stands_alone_and_notes_stay_text(page_of):
    page = page_of(run_of(HOSTILE, 15400, H100, "local", notes=HOSTILE, parent="the-parent"))
    assert page.text.count(HOSTILE) == 4
    assert "script" not in page.tags
    assert "the-parent" in page.text
    assert "2.0×" in page.text
    (chart,) = [address for address in page.addresses if not address.startswith("#")]
    assert "&lt;script&gt;" in b64decode(chart.removeprefix("data:image/svg+xml;base64,")).decode()


def test_an_empty_workspace_an_unknown_board_and_a_torn_line_all_give_a_page(page_of):
    assert "No run has a time yet" in page_of().text
    Path("variants").mkdir()
    Path("variants/broken.yaml").write_text("problem: [")
    Path("variants/idle.yaml").write_text(
        "problem: amd-mxfp4-mm\nnotes: Never run.\ndefault: {backend: triton-fused}\n"
    )
    page_of(run_of("a", 9000, problem="a-new-board"))
    with next(Path("results/runs").iterdir()).open("a") as file:
        file.write('{"format":1,"id":"to')
    text = re.sub(r"\s+", " ", page_of().text)
    for words in ("a-new-board on MI355X", "No floor is known", "left out: 1", "Never run."):
        assert words in text


def test_the_report_holds_one_whole_run_at_a_time(page_of, capsys):
    cases = [
        CaseRecord(case=case, verdict=Verdict.PASS, mean_ns=9000, samples_ns=[9000.5] * 100)
        for case in GEMM.benchmarks
    ]
    page_of(run := run_of("a", 9000, cases=cases))
    path = next(Path("results/runs").iterdir())
    line = path.read_bytes()
    path.write_bytes(b"".join(line.replace(run.id.encode(), b"%016x" % n) for n in range(3000)))
    tracemalloc.start()
    counted = run_command(capsys, "report", "--json").json["runs"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counted == 3000
    assert peak < 3000 * 4000


def test_only_the_names_that_ran_last_are_listed(page_of, monkeypatch):
    monkeypatch.setattr("harness.report.page.MOST_NAMES", 1)
    page = page_of(*(run_of(name, 9000, notes=f"about {name}") for name in "aba"))
    assert "about a" in page.text and "about b" not in page.text
    assert "left out: 1" in page.text


def test_a_row_leads_to_its_source_from_wherever_the_page_is(page_of, capsys):
    ledger.append(Workspace(), run_of("a", 9000, sha256=content_hash(b"code")), b"code")
    page_of(run_of("imported", 9500, sha256=None))
    assert run_command(capsys, "report", "--out", "far away/week.html").status == 0
    (link,) = {one for one in Page("far away/week.html").addresses if one.endswith(".py")}
    assert Path("far away", unquote(link)).read_bytes() == b"code"


@pytest.mark.parametrize("dates", [["03-01"] * 4, ["03-01", "03-02", "03-09", "04-01"]])
def test_one_per_cent_shows_beside_a_slow_start_and_no_label_covers_another(dates):
    runs = [
        run_of(f"a-name-of-thirty-letters-or-more-{time}", time, time=f"2026-{date}T08:00:00+00:00")
        for time, date in zip([90_000, 30_000, 9090, 9000], dates, strict=True)
    ]
    figure = draw(build_series(runs)[0])
    figure.draw_without_rendering()
    [axes] = figure.axes
    dots = axes.transData.transform(axes.lines[0].get_xydata())
    assert dots[2][1] - dots[3][1] > 10 and len({round(x) for x, _ in dots}) == 4
    labels = [*axes.get_yticklabels(), axes.yaxis.label, axes.xaxis.label, *figure.legends]
    boxes = [label.get_window_extent() for label in labels] + [axes.bbox]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))

import json
import math
import os
import random
import re
import shlex
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import tokstat
from tests.report.examples import (
    HOSTILE,
    HOSTILE_PART,
    SHOWN_FILE,
    STORED,
    hostile_report,
    of_lengths,
    stored,
)
from tests.report.firefox import firefox
from tests.support import SAMPLES, SMOL, chat, invoke, read_jsonl, write_jsonl
from tests.trainers import generated
from tokstat.report.answer import answer
from tokstat.report.build.report import build
from tokstat.report.model import Report
from tokstat.report.spelling import percent
from tokstat.run.analysis import Analysis
from tokstat.stats.histogram import Histogram
from tokstat.stats.summary import SubsetSummary, Summary

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
_dice = random.Random(1)
LENGTHS = [int(_dice.lognormvariate(5, 1)) + 1 for _ in range(400)] + [9000]
PANEL = """[...document.querySelectorAll(".panel [data-figure]")].map(
    (one) => [one.dataset.figure, Number(one.querySelector(".value").textContent.replaceAll(",", ""))])"""
READY = "#explorer:not([hidden])"


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get(name) for name in ("CHROMIUM", "CHROME_BIN")]
    names += ["chromium", "chromium-browser", "google-chrome"]
    with sync_playwright() as playwright:
        names.append(playwright.chromium.executable_path)
        path = next(filter(None, map(shutil.which, filter(None, names))), None)
        if not path:
            pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report's page. Any request, console message, error or dialog fails the test."""
    noise, pages = [], []

    def visit(report, width=1100, **options):
        if isinstance(path := report, Report):
            report.save(path := tmp_path / f"report{len(pages)}.html")
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
        pages.append(page)
        page.on(
            "request",
            lambda request: request.url.partition("#")[0] == path.as_uri() or noise.append(request.url),
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: noise.append(str(what)))
        page.goto(path.as_uri())
        if options.get("java_script_enabled", True) and page.locator("#explorer").count():
            page.wait_for_selector(READY)
        return page

    yield visit
    for page in pages:
        page.close()
    assert noise == []


def integers(text):
    return [int(found.replace(",", "")) for found in re.findall(r"\d[\d,]*", text)]


def kept(page):
    figures = dict(page.evaluate(PANEL))
    return [figures[name] for name in ("samples_over", "tokens_lost", "drop_tokens_lost")]


def brute_force(lengths, limit):
    over = [n for n in lengths if n > limit]
    return [len(over), sum(n - limit for n in over), sum(over)]


def headline(page):
    return page.locator("#answer h2:visible").text_content()


def limit_of(page):
    return int(page.input_value("#limit").replace(",", ""))


def table(page, title):
    rows = page.get_by_role("region", name=title, exact=True).locator("tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


@pytest.fixture(scope="module", params=["right", "left"])
def judged(request, tmp_path_factory, qwen3):
    """A page that was made with no limit in mind, and the command's own figures at many limits."""
    folder, dice = tmp_path_factory.mktemp("judged"), random.Random(request.param)

    def text():
        return " ".join(dice.choices(["so", "why", "海", "x1"], k=int(dice.lognormvariate(2.5, 1)) + 1))

    records = [chat(*(text() for _ in range(dice.choice([1, 2, 2, 3, 4, 6])))) for _ in range(60)]
    for _ in range(40):
        common = text()
        records.append({"prompt": text(), "chosen": common + text() + common, "rejected": common * 2})
    data = write_jsonl(folder / "data.jsonl", records), SAMPLES / "multimodal.jsonl", SAMPLES / "agent.jsonl"
    line = ["analyze", *data, "-m", qwen3, "--processor", "qwen2_5_vl", "--truncate", request.param]
    assert invoke(*line, "-o", folder / "page.html").exit_code == 0
    limits = [1, *dice.sample(range(2, 100), 8), *dice.sample(range(100, 2800), 3), 3000]
    rows = json.loads(invoke(*line, "--json", *(f"--max-length={limit}" for limit in limits)).stdout)[
        "limits"
    ]
    return folder / "page.html", [row for row in rows if row["max_length"] in limits]


def assert_the_panel_is_the_commands(page, rows):
    for row in rows:
        page.fill("#limit", str(row["max_length"]))
        shown = dict(page.evaluate(PANEL))
        assert shown == {name: row[name] for name in shown}, row["max_length"]
    assert len(shown) == 7 and all(len({row[name] for row in rows}) > 1 for name in shown)


def test_the_panel_equals_the_command_in_chromium(visit, judged):
    assert_the_panel_is_the_commands(visit(judged[0]), judged[1])


@pytest.fixture(scope="module")
def fox(tmp_path_factory):
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox-esr or firefox on PATH")
    with firefox(executable, tmp_path_factory.mktemp("firefox")) as driver:
        yield driver


@pytest.mark.slow
def test_the_panel_equals_the_command_in_firefox(fox, judged):
    path, rows = judged
    fox.goto(path.as_uri())
    fox.find(READY)
    assert_the_panel_is_the_commands(fox, rows)
    assert fox.evaluate("document.querySelectorAll('.bin, .band').length") > 20
    fox.goto("about:blank")
    fox.call("Back")
    fox.find(READY)
    assert fox.evaluate("document.querySelector('#limit').value") == f"{rows[-1]['max_length']:,}"
    assert dict(fox.evaluate(PANEL)).items() <= rows[-1].items()


def test_a_limit_may_be_typed_as_people_write_it(visit):
    page = visit(of_lengths(LENGTHS))
    for typed, limit in {
        "4k": 4096,
        "1.5K": 1536,
        "2 k": 2048,
        "3,000": 3000,
        "3.001": 3001,
        " 1 234": 1234,
        "2.5e2": 250,
        "1e3": 1000,
    }.items():
        page.fill("#limit", typed)
        assert kept(page) == brute_force(LENGTHS, limit)
        page.press("#limit", "Enter")
        assert limit_of(page) == limit
    page.fill("#limit", "")
    page.locator("#limit").press_sequentially("4x")
    page.press("#limit", "Enter")
    assert page.is_visible("#limit-hint") and kept(page) == brute_force(LENGTHS, 1000)


def test_a_shared_link_has_its_limit_in_the_headline(visit):
    page = visit(of_lengths(LENGTHS, max_length=4096))
    own, address = headline(page), page.url
    page.goto(f"{address}#limit=300")
    page.wait_for_selector("#as-tried")
    assert headline(page) == answer(of_lengths(LENGTHS, max_length=300).data).text
    page.click("#as-tried button")
    assert (headline(page), limit_of(page)) == (own, 4096)
    page.goto(f"{address}#limit=many")
    page.wait_for_selector("#limit-hint")


@pytest.mark.parametrize(
    ("trainer", "arguments"),
    [
        ("axolotl", {"sequence_len": 150}),
        ("llama-factory", {"cutoff_len": 150, "template": "smollm2", "packing": True}),
    ],
)
def test_a_trainers_page_at_a_limit_is_the_run_with_that_limit(visit, tmp_path, trainer, arguments):
    path = write_jsonl(tmp_path / "data.jsonl", generated.records("messages", 60))
    options = {"trainer": trainer, "trainer_args": arguments, "max_length": 100, "batch_size": 5, "epochs": 7}
    report = tokstat.analyze(path, model=SMOL, **options)
    page, packs = visit(report), "packing" in arguments
    for limit in (100, 128, 77):
        page.fill("#limit", str(limit))
        run = json.loads(invoke("analyze", "--json", *shlex.split(page.inner_text("#rerun code"))[2:]).stdout)
        (row,) = (row for row in run["limits"] if row["max_length"] == limit)
        assert run["trainer"]["max_length"] == limit - packs
        real = row | {key: run["trainer"][key] for key in ("dropped", "cut", "packs", "steps")}
        shown = dict(page.evaluate(PANEL))
        known = {name: value for name, value in shown.items() if not math.isnan(value)}
        assert known == {name: real[name] for name in known} and shown.keys() >= {"dropped", "cut", "steps"}
        if limit == 77:
            assert [*known] == ["samples_over"] and "takes another run" in headline(page)
        else:
            assert shown.keys() - known.keys() == ({"packs", "steps"} if packs and limit == 128 else set())
            assert headline(page) == answer(run).text.replace("At its", "At a")
    page.press("#slider", "ArrowRight")
    assert limit_of(page) == 100


def test_an_audit_has_a_page_that_guesses_at_no_other_limit(visit):
    rows = [{"input_ids": [*range(30, 30 + n)], "labels": [-100] * n} for n in (5, 9, 40)]
    page = visit(tokstat.audit(rows, model=SMOL))
    assert headline(page).startswith("The audit failed") and page.is_visible("#rows")
    assert "recommended" not in page.inner_text("body") and not page.locator("#limits").count()
    page.fill("#limit", "8")
    assert dict(page.evaluate(PANEL)) == {"samples_over": 2} and headline(page).startswith("The audit failed")


def test_on_a_phone_every_button_suits_a_finger(visit, tmp_path):
    page = visit(tokstat.analyze(write_jsonl(tmp_path / "a.jsonl", [chat("Hi", "Hello")])), width=375)
    sizes = page.locator("button:visible").evaluate_all("all => all.map(one => one.offsetHeight)")
    assert page.locator(".command button:visible").count() and min(sizes) >= 44


def test_the_limit_is_in_the_address_and_survives_leaving(visit):
    page = visit(of_lengths(LENGTHS * 2))  # The duplicates give it a link to its findings.
    page.fill("#limit", "777")
    page.click("header a")
    assert page.url.endswith("#limit=777")
    shared = page.url.replace("777", "2k")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector(READY)
    assert (limit_of(page), kept(page)) == (777, brute_force(LENGTHS * 2, 777))
    page.goto(shared)
    page.wait_for_selector("button[value='2048'][aria-pressed=true]")
    assert (limit_of(page), kept(page)) == (2048, brute_force(LENGTHS * 2, 2048))


def test_on_a_phone_a_tap_sets_the_limit_and_names_stay_in_view(visit):
    page = visit(Report.load(STORED), width=375, has_touch=True, is_mobile=True)
    page.set_checked("#log-lengths", True)
    for chart in ("histogram", "curve"):
        for tick in page.locator(f"#{chart} text[text-anchor=middle]").all()[1:3]:
            wanted = int(tick.text_content().replace("K", "")) * (1024 if "K" in tick.text_content() else 1)
            tick.tap()
            assert limit_of(page) == pytest.approx(wanted, rel=0.05)
    region = page.get_by_role("region", name="Groups", exact=True)
    name = region.locator("tbody th").first
    before = name.bounding_box()["x"]
    assert region.evaluate("(one) => { one.scrollLeft = 999; return one.scrollLeft }") > 50
    assert name.bounding_box()["x"] == before


def test_only_what_is_cut_looks_cut(visit):
    page = visit(of_lengths([1000] * 3 + [1020, 9000], max_length=1010))
    page.set_checked("#log-lengths", False)

    def heights(kind):
        return page.locator(f".bin .{kind}").evaluate_all("bars => bars.map(bar => bar.height.baseVal.value)")

    [whole], cut = heights("within"), heights("beyond")
    assert cut == pytest.approx([whole / 3] * 2)
    page.fill("#limit", "1020")
    assert len(heights("beyond")) == 1


def test_the_long_tail_and_the_longest_samples_say_what_they_are_made_of(visit, tmp_path, monkeypatch, qwen3):
    monkeypatch.chdir(tmp_path)
    long = read_jsonl(SAMPLES / "agent.jsonl")[1]
    next(one for one in long["messages"] if one["role"] == "tool")["content"] = "row " * 5000
    path = write_jsonl(tmp_path / "my data.jsonl", [chat("Hi", "Hello " * at) for at in range(1, 9)] + [long])
    page = visit(tokstat.analyze(path.name, model=qwen3, max_length=1000))
    first, *_, last = page.locator(".band title").all_text_contents()
    assert "tool" not in first and re.search(r"1 sample.*\ntool: 9\d%", last, re.S)
    longest = page.locator("#longest li").first
    assert "(find_part 5,001)" in longest.text_content()
    assert (
        longest.locator(".command code").text_content()
        == f"tokstat expand 'my data.jsonl:9' -m {qwen3} --no-config"
    )
    assert "The main cause is tool results" in page.text_content("#answer")
    page.fill("#limit", "2k")
    assert page.text_content("#rerun code").endswith(" --max-length 2048 --no-config")
    assert [row[0] for row in table(page, "Tools")] == ["find_part", "track_order"]
    assert page.get_by_text(re.compile("never called.*: track_order")).is_visible()
    assert [row[0] for row in table(page, "Tokens per sample")] == ["sample", "prompt", "completion"]


def test_a_finding_leads_to_all_its_records_and_a_command_is_copied(visit, tmp_path):
    path = write_jsonl(tmp_path / "data.jsonl", [chat("Hi", "Hello")] * 9)
    page = visit(tokstat.analyze(path), permissions=["clipboard-read", "clipboard-write"])
    page.get_by_text("and 3 more").click()
    page.locator("#findings details button").click()
    page.get_by_text("Copied").wait_for()
    assert (
        page.evaluate("navigator.clipboard.readText()")
        == f"tokstat analyze {path} --per-sample rows.csv --no-config"
    )


def test_an_old_report_of_pairs_shows_no_figure_that_it_cannot_give(visit):
    page = visit(Report.load(STORED))
    assert [*dict(page.evaluate(PANEL))] == ["samples_over"]
    assert page.locator(".command, #makeup").count() == 0


@pytest.mark.slow
def test_the_page_of_a_million_samples_is_small(visit, tmp_path):
    """Pairs of up to 131,072 tokens, with nearly every position in use: as hard to compress as data gets."""
    dice, summary = np.random.default_rng(0), Summary()
    longer = dice.integers(8, 1 << 17, 1_000_000)
    prompt = dice.integers(1, longer - 1)
    shorter = dice.integers(prompt + 1, longer)
    both = np.concatenate([longer, shorter])
    summary.histograms.update(
        length=Histogram(longer),
        sequence=Histogram(both),
        sample_tokens=Histogram(longer, longer + shorter),
        trainable_start=Histogram(np.tile(prompt, 2)),
        trainable_end=Histogram(both),
        first_trainable=Histogram(prompt),
        pair_common=Histogram(prompt + 1),
    )
    summary.sums["label:text"] = int(longer.sum())
    summary.groups.update({f"group {at}": SubsetSummary(Histogram([at])) for at in range(600)})
    small = of_lengths([5], group_by="source").to_dict()
    data = build(Analysis(summary, small | {"exact_tokenizer": True}))
    Report(data).save(path := tmp_path / "million.html")
    assert path.stat().st_size < 2_000_000
    page = visit(path)
    assert (
        len(table(page, "Groups")) == 500 and page.locator("#groups").get_by_text("And 100 more").is_visible()
    )
    page.fill("#limit", "54321")
    over = longer > 54321
    assert kept(page) == [over.sum(), (both - 54321).clip(0).sum(), (longer + shorter)[over].sum()]


def test_the_page_shows_the_trainer_and_a_mixture(visit, monkeypatch):
    monkeypatch.chdir(SAMPLES.parent)
    report = tokstat.analyze(trainer_config="sample_data/train.yaml", group_by="source")
    page, trainer = visit(report), report["trainer"]
    assert f"trl cuts {trainer['cut']} of 14 records" in page.text_content("#answer")
    assert f"{trainer['steps']} optimizer steps" in page.text_content("#training")
    sources = [record["source"] for record in read_jsonl(SAMPLES / "chat.jsonl")]
    rows = page.locator("#mixture tbody tr").evaluate_all(
        "rows => rows.map(row => [row.cells[0].textContent, parseFloat(row.cells[2].textContent)])"
    )
    assert dict(rows) == pytest.approx({name: 100 * sources.count(name) / 14 for name in sources}, abs=0.5)


def test_a_comparison_lays_the_distributions_over_each_other(visit, tmp_path, monkeypatch):
    doubled = [2 * length for length in LENGTHS[:100]]
    reports = [
        of_lengths(LENGTHS),
        of_lengths(doubled),
        Report.load(STORED),
        hostile_report(tmp_path, monkeypatch),
    ]
    tokstat.compare(reports, output=tmp_path / "comparison.html")
    page = visit(tmp_path / "comparison.html", width=375)
    assert page.locator("#histogram .outline").count() == page.locator("#curve polyline").count() == 4
    page.fill("#limit", "333")
    for at, lengths in enumerate([LENGTHS, doubled]):
        cells = [f"[data-report='{at}'][data-figure={name}] span" for name in ("samples_over", "tokens_lost")]
        assert integers(" ".join(map(page.text_content, cells))) == brute_force(lengths, 333)[:2]
    assert page.text_content("[data-report='2'][data-figure=trainable_lost] span") == "–"
    assert f"report 2 has {1 - sum(doubled) / sum(LENGTHS):.0%} fewer" in page.text_content("#answer")
    assert SHOWN_FILE in page.text_content("header") and page.locator("img, b, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_typed_limit_keeps_what_brute_force_keeps(visit):
    page = visit(of_lengths(LENGTHS, max_length=300))
    assert kept(page) == brute_force(LENGTHS, 300)
    for limit in [1, *(n + step for n in (min(LENGTHS), LENGTHS[0], 9000) for step in (-1, 0, 1)), 10**7]:
        page.fill("#limit", str(limit))
        assert kept(page) == brute_force(LENGTHS, limit), limit


@pytest.mark.parametrize("log", [True, False])
def test_the_slider_keeps_what_brute_force_keeps(visit, log):
    page = visit(of_lengths(LENGTHS))
    page.set_checked("#log-lengths", log)
    limits = []
    for position in range(0, 1001, 125):
        page.fill("#slider", str(position))
        limits.append(limit_of(page))
        assert kept(page) == brute_force(LENGTHS, limits[-1])
    assert limits == sorted({*limits})
    assert limits[0] < min(LENGTHS) < max(LENGTHS) <= limits[-1]
    assert limits[4] == pytest.approx((limits[0] * limits[-1]) ** 0.5 if log else limits[-1] / 2, abs=1)


def test_keys_buttons_and_clicks_on_a_chart_move_the_limit(visit):
    lengths = [3, 9, 20, 60]
    page = visit(of_lengths(lengths))
    page.get_by_role("button", name="16", exact=True).click()
    assert kept(page) == brute_force(lengths, 16)
    page.press("#slider", "ArrowRight")
    assert limit_of(page) == 17
    page.locator("#histogram text[text-anchor=middle]", has_text=re.compile("^32$")).click()
    assert limit_of(page) == 32
    for nonsense in ("", "0", "-4", "2.5"):
        page.fill("#limit", nonsense)
        page.press("#limit", "Tab")
        assert kept(page) == brute_force(lengths, 32) and page.is_visible("#limit-hint") == bool(nonsense)


@pytest.mark.parametrize(
    "lengths",
    [LENGTHS, [1], [2], [3], [512] * 3, [1, 2, 1024, 1025], [5, 300_000]],
    ids=lambda n: f"max {max(n)}",
)
def test_each_bar_holds_the_samples_that_it_names(visit, lengths):
    page = visit(of_lengths(lengths))
    for log in (True, False):
        page.set_checked("#log-lengths", log)
        page.set_checked("#log-counts", log)
        bars = [integers(title)[:3] for title in page.locator(".bin title").all_text_contents()]
        assert [count for *_, count in bars] == [
            sum(low <= n <= high for n in lengths) for low, high, _ in bars
        ]
        assert sum(count for *_, count in bars) == len(lengths)
        assert not re.search("NaN|Infinity|undefined", page.inner_html("#explorer"))


def test_the_curve_passes_through_the_share_that_is_kept(visit):
    page = visit(of_lengths([100] * 3 + [400], max_length=200))
    heights = page.locator("#curve line.rule").evaluate_all(
        "lines => lines.map(line => line.y1.baseVal.value)"
    )
    x = float(page.get_attribute("#curve .marker", "x1"))
    for curve, share in (("polyline.series-0", 3 / 4), ("polyline.series-2", 500 / 700)):
        points = [
            [*map(float, one.split(","))] for one in page.get_attribute(f"#curve {curve}", "points").split()
        ]
        _, y = min(points, key=lambda point: abs(point[0] - x))
        assert (heights[0] - y) / (heights[0] - heights[4]) == pytest.approx(share, abs=0.005)


def test_the_script_rounds_a_share_as_the_tables_do(visit):
    shares = visit(of_lengths([5])).evaluate("range(801).map((part) => percent(part, 800))")
    assert shares == [percent(part, 800) for part in range(801)]


def test_samples_without_tokens_are_drawn(visit):
    page = visit(tokstat.analyze([{"text": "a"}, {"text": "b"}]))
    assert kept(page) == brute_force([0, 0], 1)
    assert page.locator(".bin title").text_content().endswith("tokens: 2 (100%), 0 cut")


def test_every_part_of_a_full_report_is_shown(visit):
    page, data = visit(Report.load(STORED)), stored()
    assert [row[:3] for row in table(page, "Limits")] == [
        [f"{row[key]:,}" for key in ("max_length", "samples_over", "tokens_lost")] for row in data["limits"]
    ]
    assert [row[1] for row in table(page, "Packing")] == [str(row["packs"]) for row in data["limits"]]
    names = {
        "Groups": [group["name"] for group in data["groups"]],
        "Files": [file["name"] for file in data["files"]],
        "Media": ["image", "video"],
        "Preference pairs": ["chosen", "rejected"],
        "Reasoning per turn": ["stored", "rendered"],
        "Thinking budgets": ["16"],
    }
    assert {title: [row[0] for row in table(page, title)] for title in names} == names
    shares = page.locator("#where-the-tokens-go td:nth-child(3)").all_text_contents()
    assert sum(integers(" ".join(shares))) == data["total_tokens"]["sum"]
    assert page.locator("#findings .tag").all_text_contents() == [one["code"] for one in data["findings"]]


def test_hostile_data_stays_text(visit, tmp_path, monkeypatch):
    page = visit(hostile_report(tmp_path, monkeypatch), width=375)
    assert page.title() == f"{SHOWN_FILE} · tokstat"
    assert page.text_content("h1") == SHOWN_FILE
    assert {row[0] for row in table(page, "Groups")} == {*HOSTILE.values(), "(none)"}
    assert HOSTILE_PART in page.text_content("#findings")
    assert SHOWN_FILE in page.text_content("main > details")
    assert page.locator("img, b, i, [onerror], [onload]").count() == 0
    assert page.locator("script").count() == 2


@pytest.mark.parametrize("width", [320, 375, 768])
def test_the_page_never_scrolls_sideways(visit, width):
    data = stored() | {"model_name": "m" * 200}
    data["groups"][0]["name"] = data["longest"][0]["file"] = data["findings"][0]["examples"][0]["file"] = (
        "n" * 200
    )
    data["trainable_tokens"]["sum"] = 10**13
    page = visit(Report(data), width=width)
    page.click("main > details summary")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_long_table_holds_every_row_and_says_that_it_scrolls(visit):
    page = visit(tokstat.analyze([chat("Hi", "Hello", topic=at) for at in range(40)], group_by="topic"))
    assert sorted(int(row[0]) for row in table(page, "Groups")) == [*range(40)]
    assert page.locator("#groups").get_by_text("40 rows: the table scrolls.").is_visible()


def test_the_page_follows_the_colour_scheme(visit):
    def brightness(scheme):
        page = visit(of_lengths([5]), color_scheme=scheme)
        return [
            max(integers(page.evaluate(f"getComputedStyle(document.body).{name}")))
            for name in ("color", "backgroundColor")
        ]

    (dark_ink, light_page), (light_ink, dark_page) = brightness("light"), brightness("dark")
    assert max(dark_ink, dark_page) < 64 < 192 < min(light_ink, light_page)


def test_without_javascript_the_tables_remain(visit):
    page = visit(Report.load(STORED), java_script_enabled=False)
    assert page.is_visible("#limits table")
    assert not page.is_visible("#explorer")


def test_a_report_of_part_of_the_data_says_so(visit, tmp_path):
    path = write_jsonl(tmp_path / "one.jsonl", [chat("Hi", "Hello")])
    page = visit(tokstat.analyze(path, shard="2/3"))
    assert "0 samples" in page.text_content("header")
    assert "Only shard 2/3 of the data." in page.text_content("header")
    assert "Incomplete" in visit(Report(stored() | {"complete": False})).text_content("header")

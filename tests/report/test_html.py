import os
import random
import re
import shutil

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
from tests.support import chat, write_jsonl
from tokstat.report.model import Report

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
_dice = random.Random(1)
LENGTHS = [int(_dice.lognormvariate(5, 1)) + 1 for _ in range(400)] + [9000]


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
        path = tmp_path / f"report{len(pages)}.html"
        report.save(path)
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
        pages.append(page)
        page.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: noise.append(str(what)))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert noise == []


def integers(text):
    return [int(found.replace(",", "")) for found in re.findall(r"\d[\d,]*", text)]


def kept(page):
    """Each of the slider's figures, with what it says is lost."""
    values, remarks = (page.locator(f".kept .{part}").all_text_contents() for part in ("value", "remark"))
    return [(*integers(value), integers(rest)[-1]) for value, rest in zip(values, remarks, strict=True)]


def brute_force(lengths, limit):
    within, over = [n for n in lengths if n <= limit], [n for n in lengths if n > limit]
    return [
        (len(within), len(over)),
        (sum(min(n, limit) for n in lengths), sum(n - limit for n in over)),
        (sum(within), sum(over)),
    ]


def limit_of(page):
    return int(page.input_value("#limit"))


def table(page, title):
    rows = page.get_by_role("region", name=title, exact=True).locator("tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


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
        assert (limit_of(page), kept(page)) == (32, brute_force(lengths, 32))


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
    for curve, share in (("samples", 3 / 4), ("tokens", 500 / 700)):
        points = [
            [*map(float, one.split(","))] for one in page.get_attribute(f"#curve .{curve}", "points").split()
        ]
        _, y = min(points, key=lambda point: abs(point[0] - x))
        assert (heights[0] - y) / (heights[0] - heights[4]) == pytest.approx(share, abs=0.005)


def test_samples_without_tokens_are_drawn(visit):
    page = visit(tokstat.analyze([{"text": "a"}, {"text": "b"}]))
    assert kept(page) == brute_force([0, 0], 1)
    assert page.locator(".bin title").text_content().endswith("tokens: 2 (100%)")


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
    shares = page.locator("#breakdown td:nth-child(3)").all_text_contents()
    assert sum(integers(" ".join(shares))) == data["total_tokens"]["sum"]
    assert page.locator("#findings h3 code").all_text_contents() == [one["code"] for one in data["findings"]]


def test_hostile_data_stays_text(visit, tmp_path, monkeypatch):
    page = visit(hostile_report(tmp_path, monkeypatch), width=375)
    assert page.title() == f"{SHOWN_FILE} · tokstat"
    assert page.text_content("h1") == SHOWN_FILE
    assert {row[0] for row in table(page, "Groups")} == {*HOSTILE.values(), "(none)"}
    assert HOSTILE_PART in page.text_content("#findings")
    assert SHOWN_FILE in page.text_content("#provenance")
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
    page.click("summary")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_long_table_holds_every_row_and_says_that_it_scrolls(visit):
    page = visit(tokstat.analyze([chat("Hi", "Hello", topic=at) for at in range(40)], group_by="topic"))
    assert sorted(int(row[0]) for row in table(page, "Groups")) == [*range(40)]
    assert page.get_by_text("40 rows: the table scrolls.").is_visible()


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
    assert "one shard of 3" in page.text_content("#status")
    assert "incomplete" in visit(Report(stored() | {"complete": False})).text_content("#status")

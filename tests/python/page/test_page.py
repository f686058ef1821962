"""--html: the file, and the page in headless Chromium."""

import math
import shutil

import pytest
import torch
from support import run, save

MARKUP = '</script><img src=x onerror="window.ran=1"><!--'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Runs a tool with --html and opens the page, which must raise no error and fetch nothing."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda request: request.url.endswith("page.html") or faults.append(request))

    def opened(*command, status=0):
        run(*command, "--html", tmp_path / "page.html", status=status)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield opened
    assert not faults and page.evaluate("window.ran") is None
    page.close()


def keys(page):
    return page.locator("#body .row > :first-child").all_text_contents()


def layers(scale=lambda n: 1):
    return {f"h.{n}.{k}": torch.arange(9.0) * scale(n) for n in range(4) for k in ("w", "b")}


@pytest.mark.xdist_group("browser")
class TestInChromium:
    def test_a_listing_is_searched_sorted_and_opened(self, show, tmp_path):
        content = layers(lambda n: n + 1) | {MARKUP: torch.tensor([math.nan]), "note": MARKUP}
        page = show("sd-load", save(content, tmp_path / "<b>.pt"))
        assert page.inner_text("h1").endswith("<b>.pt") and page.locator("img").count() == 0
        assert "w" not in keys(page)
        page.get_by_role("button", name="▸ 2").click()
        assert "w" in keys(page) and page.locator("#body svg").count() == 2
        page.get_by_role("button", name="NaN: 1").click()
        assert keys(page) == [MARKUP]
        page.get_by_role("button", name="NaN: 1").click()
        page.fill("#search", "h. .W")
        page.get_by_role("button", name="Max").click()
        assert keys(page) == ["h.3.w", "h.2.w", "h.1.w", "h.0.w"]

    def test_the_heat_map_darkens_with_the_distance(self, show, tmp_path):
        a = save(layers(lambda n: 1 + n**3 / 100) | {"x": torch.ones(1)}, tmp_path / "a.pt")
        page = show("sd-diff", a, save(layers(), tmp_path / "b.pt"), status=1)
        cells = page.locator("#grid .cell[title^='w']")
        assert cells.all_text_contents() == ["=", "", "", ""]
        colours = cells.evaluate_all("all => all.map(cell => cell.style.background)")[1:]
        lightness = [float(colour.removeprefix("oklch(").split()[0]) for colour in colours]
        assert lightness == sorted(set(lightness), reverse=True)
        assert page.locator("#grid .loud").get_attribute("title").endswith("only in A")
        cells.last.click()
        assert keys(page) == ["h.3.w"] and "0.27" in page.inner_text("#body")
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2

    def test_ranks_by_layers(self, show, tmp_path):
        good = save(layers(), tmp_path / "good.pt")
        odd = save(layers(lambda n: 1 + (n > 1)), tmp_path / "odd.pt")
        page = show("sd-diff", good, good, odd, good, status=1)
        assert "".join(page.locator("#grid .cell").all_text_contents()) == "··×···×·"
        assert show("sd-diff", good, good, good).locator("#map").is_hidden()

    def test_only_the_lines_in_sight_are_drawn(self, show, tmp_path):
        numbers = torch.arange(5000.0)
        page = show("sd-load", save({f"k{i}": numbers[i] for i in range(5000)}, tmp_path / "a.pt"))
        page.evaluate("document.getElementById('table').scrollTop = 1e9")
        page.get_by_text("k4999").wait_for()
        assert len(keys(page)) < 50


def test_only_our_own_pages_are_replaced(tmp_path):
    path, page = save(layers(), tmp_path / "a.pt"), tmp_path / "page.html"
    before = path.read_bytes()
    assert "not one of our pages" in run("sd-load", path, "--html", path, status=2).err
    assert path.read_bytes() == before
    run("sd-load", path, "--html", page)
    assert run("sd-diff", path, path, "--html", page, "--json").json["equal"]
    assert '"kind":"diff"' in page.read_text()

"""The report's page, in Chromium."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from browser import CHROMIUM, chromium
from made_up import ESCAPED, MARKUP, finding, folder_of, reported, second_night

LONG = "SpecializePrimFuncBasedOnCallSite" * 2


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `chromium` on PATH")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = second_night(tmp_path_factory.mktemp("night"))
    reported(folder)
    return folder


@pytest.fixture(scope="module")
def other_night(tmp_path_factory):
    """Two installs, long names, and a crash that sorts last."""
    versions = {"mine (0.27.1)": "affected", "0.26 (0.26.0)": "affected", "0.25 (0.25.0)": "not affected"}
    listed = {"paths": ["relax.vm", "relax.json"], "releases": ["0.19", "0.27"]}
    findings = [
        finding("aaa001", tvm="mine", ops=["nn.relu"], passes=["FuseOps"], versions=versions),
        finding("aaa002", ops=["nn.leakyrelu"], passes=["FuseOpsByPattern"], paths=["relay.vm"]),
        finding("aaa003", ops=[LONG], paths=["relax.json"], message="no nn.relu after FuseOps on relax.vm"),
        *(finding(f"eee{n:03}") for n in range(16)),
        finding("ddd001", known=LONG, symptom="crash", **listed),
        finding("ddd001", known="same-id"),
    ]
    counts = {"relax.vm": {"compared": 9}, "passes_run": {f"relax.{LONG}": 1}}
    builds = {"TVM 'default'": "0.27.0, build 1", "TVM 'mine'": "0.27.1, build 2"}
    folder = folder_of(tmp_path_factory.mktemp("other"), findings, counts, builds=builds)
    reported(folder)
    return folder


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since each new one costs a process."""
    with browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(20_000)
        yield context.new_page()


@contextmanager
def opened(tab, folder, place):
    """The page, alone in a folder. It must ask for nothing else, and the browser must have no complaint."""
    url = Path(shutil.copy(folder / "report.html", place)).as_uri()
    requests, complaints = set(), []
    listeners = {
        "request": lambda request: requests.add(request.url.partition("#")[0]),
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.emulate_media(color_scheme="light")
    tab.goto(url)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert requests == {url} and not complaints


@pytest.fixture
def page(tab, night, tmp_path):
    with opened(tab, night, tmp_path) as page:
        yield page


@pytest.fixture
def other_page(tab, other_night, tmp_path):
    with opened(tab, other_night, tmp_path) as page:
        yield page


def follow(page, fragment):
    page.evaluate(
        "(to) => new Promise((done) => { addEventListener('hashchange', () => done()); location.hash = to })",
        fragment,
    )


def back(page):
    page.evaluate("new Promise((done) => { addEventListener('hashchange', () => done()); history.back() })")


def focused(page):
    """The anchor of the finding, or the description of the cell, or the name of the field."""
    return page.evaluate("(e => e.closest('.finding')?.id || e.title || e.name)(document.activeElement)")


def shown(page):
    return page.locator(".finding:visible .id").all_text_contents()


def test_the_filters(page):
    assert page.inner_text("h1") == "2 new findings, 1 back again, 1 fixed"
    assert shown(page)[:4] == ["aaa001", "aaa002", "bbb001", "ccc001"] and len(shown(page)) == 15
    page.click("text=Show all 25")
    assert shown(page)[-1] == "old-news"
    page.click(".tile[data-group=fixed]")
    assert shown(page) == ["ccc001"]
    page.select_option("[name=path]", "relay.graph")
    assert shown(page) == [] and page.is_visible("#none")
    page.click(".tile[data-group=fixed]")
    assert shown(page) == ["bbb001"]
    page.click("text=Clear")
    page.fill("[name=text]", "ARGMAX got")
    assert shown(page) == ["aaa001"] and page.inner_text("#count") == "1 of 25"
    page.click("td.hit[data-op=log]")
    assert page.inner_text("#count") == "20 of 25"


def test_a_finding_shows_its_program_values_paths_and_repro(page, night):
    row = page.locator("#findings-aaa001")
    row.locator("summary").click()
    assert "= argmax(" in row.locator(".program").inner_text()
    assert row.locator(".indices, .expected, .actual").all_inner_texts() == ["[2, 1]", "[0]", "[-1]"]
    states = ["relax.vm fails", "relax.json agrees", "relax.pyfunc unsupported"]
    assert row.locator(".chips li").all_inner_texts() == states
    row.locator(".copy").click()
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == (night / "findings/aaa001/repro.py").read_text()


def test_text_stays_text_in_the_page(page):
    assert page.text_content("#findings-aaa002 .actual") == f"{MARKUP}\n# {ESCAPED}"
    assert page.locator("#made").count() == 0 and page.locator("script").count() == 1
    policy = page.get_attribute("meta[http-equiv]", "content")
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy


def test_the_map_and_plots_are_drawn_and_fit_a_phone(page):
    assert page.locator("td[title='exp on relax.vm: 50 programs, 20 findings']").count() == 1
    assert page.locator("figcaption").all_text_contents() == [
        "Findings 20",
        "Ops used 3",
        "Passes fired 1",
        "Programs 90",
    ]
    assert page.locator(".line").first.bounding_box()["height"] > 50
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    page.set_viewport_size({"width": 360, "height": 700})
    page.click("#findings-aaa002 summary")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_address_holds_the_filters(page):
    page.click(".tile[data-group=new]")
    page.select_option("[name=symptom]", "wrong-value")
    page.locator("[name=text]").press_sequentially("got ?&")
    page.fill("[name=text]", "got")
    page.click("nav >> text=Coverage")
    page.reload()
    assert shown(page) == ["aaa001"] and page.input_value("[name=text]") == "got"
    back(page)
    back(page)
    assert (page.input_value("[name=text]"), page.input_value("[name=symptom]")) == ("", "wrong-value")
    back(page)
    assert shown(page) == ["aaa001", "aaa002"]
    page.select_option("[name=install]", MARKUP)
    page.reload()
    assert shown(page) == ["aaa002"] and page.locator("#made").count() == 0
    follow(page, "?path=relax.gone")
    assert shown(page) == [] and page.input_value("[name=path]") == "relax.gone"


def test_a_link_finds_its_finding_in_any_group(page):
    for fragment, anchor in (
        ("findings-ccc001", "findings-ccc001"),
        ("fixed-bbb001", "findings-bbb001"),
        ("known-old-news", "findings-ddd001"),
        ("findings-eee019?group=new", "findings-eee019"),
    ):
        follow(page, fragment)
        assert page.is_visible(f"#{anchor}[open] .repro") and focused(page) == anchor
    follow(page, "findings-f00d00")
    assert "no finding “f00d00”" in page.inner_text("#unknown:visible")
    follow(page, "coverage")
    assert page.is_hidden("#unknown")


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_a_link_is_copied(page, has_clipboard):
    address = page.url
    if not has_clipboard:
        page.evaluate("void (navigator.clipboard.writeText = undefined)")
    follow(page, "fixed-ccc001")
    page.click("#findings-ccc001 .link")
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"{address}#findings-ccc001"


def test_the_keyboard_keeps_its_place_and_reaches_the_map(page):
    page.press("#more", "Enter")
    assert focused(page) == "findings-eee011"
    follow(page, "?group=new")
    assert focused(page) == "text"
    page.focus(".map [tabindex]")
    page.keyboard.press("ArrowRight")
    assert " on relay.graph: 0 programs" in focused(page) == page.inner_text("#cell:visible")
    page.keyboard.press("Home")
    visited = [focused(page)]
    for _ in range(2):
        page.keyboard.press("ArrowDown")
        visited.append(focused(page))
    assert [title.split()[0] for title in visited] == ["exp", "log", "argmax"]
    assert page.locator(".map [tabindex]").count() == 1
    page.keyboard.press("Enter")
    assert shown(page) == ["aaa001"] and focused(page) == "findings-aaa001"
    assert page.locator(".legend").first.locator("li").all_inner_texts()[1:4] == ["none", "1 to 2", "3 to 8"]


def test_search_by_op_pass_and_path(other_page):
    for words in ("op:relu", "op:nn.relu", "op:R.nn.relu", "pass:fuseops", "pass:relax.FuseOps path:vm"):
        other_page.fill("[name=text]", words)
        assert shown(other_page) == ["aaa001"], words
    for words in ("path:relay", "path:relay.vm"):
        other_page.fill("[name=text]", words)
        assert shown(other_page) == ["aaa002"], words


def test_the_install_filter_finds_all_that_affects_an_install(other_page):
    assert "0.25" not in other_page.locator("[name=install] option").all_inner_texts()
    for install, names in (("0.26", ["aaa001"]), ("0.19", [LONG]), ("mine", ["aaa001", LONG])):
        other_page.select_option("[name=install]", install)
        assert shown(other_page) == names


def test_a_known_crash_is_in_sight_with_its_releases_and_whole_names(other_page):
    page = other_page
    assert shown(page)[-1] == LONG and page.is_visible("#more")
    assert page.locator("#known-same-id").count() == 1
    follow(page, "findings-ddd001")
    chips = page.locator("#findings-ddd001 .chips li").all_inner_texts()
    assert chips == ["relax.vm fails", "relax.json not run", "0.19", "0.27"]
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        names = page.locator(".what b, .id, .passes span")
        assert names.evaluate_all("(all) => all.every((name) => name.scrollWidth <= name.clientWidth + 1)")
        assert page.evaluate("document.documentElement.scrollWidth") == width

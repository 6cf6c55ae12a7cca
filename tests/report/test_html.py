"""The page, in headless Chromium."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from opvet.findings import Finding, Picture
from opvet.report.html import html_text
from opvet.report.stored import Report
from opvet.suite import Case, Table

MARKUP = "</script><!-- <img src=x onerror=\"document.title='run'\"> {{ 7 * 7 }} &amp; 算子"
PICTURE = Picture("out", [2, 3, 8], 8, [3, 4], ["00", "04"])
CASES = [
    *(Case(f"a.py::test_{at}", "passed", 0.01, []) for at in range(20_000)),
    Case("b.py::test_vacuous", "inconclusive", 5.0, [Finding("unchecked", "accepts zeros")]),
    Case("b.py::test_tail", "failed", 0.1, [Finding("value", "a loop's tail", PICTURE)]),
]


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser, tmp_path):
    def open_page(cases, tables=(), command="run"):
        (tmp_path / "r.html").write_text(html_text(Report(cases, command), tables), "utf-8")
        browser.get((tmp_path / "r.html").as_uri())
        return lambda selector: browser.find_element("css selector", selector)

    yield open_page
    assert browser.get_log("browser") == []


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
    return browser.execute_script(script, selector)


def test_twenty_thousand_cases_are_paged_and_filtered_with_failures_first(browser, page):
    find = page(CASES)
    assert texts(browser, "summary code")[:2] == ["b.py::test_tail", "b.py::test_vacuous"]
    find("#more").click()
    assert find("#count").text == "400 of 20,002 cases"
    Select(find("#order")).select_by_value("slow")
    assert find("summary code").text == "b.py::test_vacuous"
    Select(find("#kind")).select_by_value("value")
    assert texts(browser, "summary code") == ["b.py::test_tail"]
    Select(find("#kind")).select_by_value("")
    find("button[value=passed]").click()
    find("#search").send_keys("TEST_19999")
    browser.refresh()
    assert texts(browser, "summary code") == ["a.py::test_19999"]


def test_the_heat_map_is_painted_and_names_the_elements_under_the_pointer(browser, page):
    find = page(CASES[-1:])
    script = "return [...arguments[0].getContext('2d').getImageData(0, 0, 2, 2).data]"
    pixels = browser.execute_script(script, find("canvas"))
    assert pixels[:4] == pixels[4:8] == pixels[8:12] != pixels[12:]
    webdriver.ActionChains(browser, 0).move_to_element_with_offset(find("canvas"), 9, 9).perform()
    assert find(".readout").text == "[1, 0, 4] to [1, 2, 7]: up to 1,000\N{MULTIPLICATION SIGN}"


def test_tables_are_shown_and_searched(browser, page):
    find = page(CASES[-1:], [Table("APIs", ["API", "State"], [["at::abs", "same"], ["b", "c"]])])
    find("button[name=table][value='1']").click()
    find("#search").send_keys("abs")
    assert texts(browser, "th, td") == ["API", "State", "at::abs", "same"]


def test_users_text_stays_text_and_nothing_is_fetched(browser, page):
    picture = Picture(MARKUP, [1], 1, [1, 1], ["2"], MARKUP)
    case = Case(MARKUP, "failed", 0, [Finding(MARKUP, MARKUP, picture)])
    find = page([case], [Table(MARKUP, [MARKUP], [[MARKUP]])], MARKUP)
    assert texts(browser, "summary code, pre") == [MARKUP] * 2
    assert find("figcaption").text.count(MARKUP) == 2
    find("button[name=table][value='1']").click()
    assert texts(browser, "th, td, img") == [MARKUP] * 2
    assert MARKUP in browser.title
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_the_page_opens_on_causes_and_each_unfolds_its_cases(browser, page):
    ids = ["b.py::test_tail", "b.py::test_vacuous"]
    table = Table("Causes", ["API", "Cause", "Cases"], [["at::abs", MARKUP, "2"]], [ids])
    find = page(CASES[-3:], [table])
    assert texts(browser, "summary > *") == ["at::abs", MARKUP, "2 cases"]
    find("summary").click()
    WebDriverWait(browser, 10).until(lambda _: texts(browser, ".nested summary code") == ids)
    assert texts(browser, ".nested pre") == ["a loop's tail"]

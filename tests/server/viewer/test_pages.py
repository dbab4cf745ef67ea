"""The viewer in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.server.export.stocked import play
from tests.server.viewer.browser import CHROMIUM, chromium
from tests.support.server import KEY, ok

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=30_000)

COLOUR_OF = """image => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(image, 0, 0);
    return canvas.getImageData(0, 0, 1, 1).data.slice(0, 3).join();
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(site, browser):
    """Opened by a link with a pass. No test may leave an error or reach another origin."""
    with browser.new_context(base_url=f"{site.server.url}/ui/") as context:
        opened, errors, urls = context.new_page(), [], []
        opened.on("pageerror", lambda error: errors.append(error))
        opened.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        opened.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
        opened.goto(f"#pass={ok(site.server.http.get('/ui/pass'))['pass']}")
        yield opened
        expect(opened.locator("#problem")).to_be_hidden()
        assert errors == []
        assert [url for url in urls if KEY in url or not url.startswith(site.server.url)] == []


def test_the_key_unlocks_it_and_is_kept_nowhere(page):
    expect(page.locator("#runs")).to_contain_text("harvest")
    assert "pass" not in page.url
    page.click("#lock")
    page.reload()
    page.fill("[type=password]", "wrong")
    page.keyboard.press("Enter")
    expect(page.locator(".refusal")).to_contain_text("not this server's key")
    page.fill("[type=password]", KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#runs")).to_contain_text("harvest")
    assert KEY not in page.evaluate("JSON.stringify([localStorage, sessionStorage, location])")
    assert page.context.cookies() == []


def test_a_run_has_charts_and_its_episodes_can_be_filtered(page):
    rows = page.locator("#episodes tbody tr")
    page.click("#runs >> text=harvest")
    expect(rows).to_have_count(7)
    expect(page.locator(".chart path.line")).to_have_count(1)
    expect(page.locator(".chart rect.bar")).to_have_count(4)
    page.select_option("[name=status]", "failed")
    expect(rows).to_have_count(1)
    page.go_back()
    page.locator(".chart rect.bar").last.click()
    expect(rows).to_have_count(2)
    expect(page.locator("[name=min_reward]")).to_have_value("2")


def test_a_failure_is_found_by_cid_and_shows_its_cause_and_no_reward(page):
    page.fill("#find input", "cid-failed")
    page.keyboard.press("Enter")
    page.click("#episodes tbody a")
    expect(page.locator("#turn-2 .problem")).to_contain_text("No such model.")
    expect(page.locator(".tile").first).to_have_text("Reward–never scored")


def test_markup_from_a_model_or_a_judge_stays_text(site, page):
    page.get_by_role("link", name=site.markup).click()
    expect(page.locator("h1")).to_have_text(site.markup)
    expect(page.locator("#episodes")).to_contain_text(str(2**60 + 1))
    page.click("#episodes tbody a")
    page.click("text=Reasoning")
    page.click("text=The judge's conversation")
    expect(page.locator("#turn-1 .reply .words")).to_have_text([site.markup] * 2)
    expect(page.locator("#turn-1 .call dd")).to_have_text(site.markup)
    for place in ("#turn-1", ".score"):
        expect(page.locator(f"{place} .criterion .reason")).to_have_text(f"Ripe. {site.markup}")
    expect(page.locator(".stacked")).to_contain_text("Good fruit.")
    assert page.locator("main script, main img[onerror]").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_scrubber_shows_each_turns_frame_and_turns_the_page(site, page):
    def expect_colour(colour):
        image = "document.querySelector('.scrubber img')"
        page.wait_for_function(f"() => ({COLOUR_OF})({image}) === '{colour}'")

    page.goto(f"#/episodes/{site.ids['long']}?turn=3")
    expect(page.locator(".turn")).to_have_count(50)
    expect_colour("7,30,0")
    page.locator(".scrubber input").fill("52")
    expect(page.locator(".turn.chosen")).to_contain_text("Pick 52: apple.")
    expect_colour("7,8,0")
    page.click("button:text('Play')")
    expect(page.locator(".scrubber .note")).to_have_text("55 / 55")


def test_it_follows_a_live_run_and_an_open_episode(site, page):
    server = site.server
    page.goto("#/episodes?run=live")
    expect(page.locator(".empty")).to_be_visible()
    ok(play(server, site.model, "newest", ["pear"], run="live"))
    expect(page.locator("#episodes tbody tr")).to_have_count(1)
    env_id = server.initialize("orchard")["env_id"]
    page.goto(f"#/episodes/{env_id}")
    page.click("#turn-0 >> text=State")
    ok(server.step("orchard", env_id, "pick", fruit="pear"))
    expect(page.locator("#turn-1")).to_contain_text("Pick 1: pear.")
    expect(page.locator("#turn-0 details[open]")).to_have_count(1)

"""Every page, light and dark, wide and narrow. NACRE_SCREENSHOTS names a folder for pictures."""

import os

import pytest
from playwright.sync_api import expect

from nacre._api import pb
from tests.console.scene import proposal

READY = {
    "sandboxes": ".fleet",
    "decisions": ".log tr.denied",
    "reach": ".picture svg",
    "revisions": ".diff",
    "inbox": ".proposal",
    "lab": ".proposal",
}
# Text whose contrast with all that lies behind it is below WCAG's 4.5 to 1.
FAINT = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const lightness = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const hasText = (e) => [...e.childNodes].some((node) => node instanceof Text && node.data.trim());
  return [...document.querySelectorAll("body *")].filter((e) => {
    if (!e.checkVisibility() || !hasText(e)) return false;
    const style = getComputedStyle(e);
    const [a, b] = [behind(e), [e instanceof SVGElement ? style.fill : style.color]].map(lightness);
    return Math.max(a / b, b / a) < 4.5;
  }).map((e) => e.textContent);
}"""
CUT_OFF = """() => [...document.querySelectorAll("html, nav, .card")]
  .filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.className || e.tagName)"""


def photograph(page, name, **options):
    if folder := os.environ.get("NACRE_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", animations="disabled", **options)


def settle(page):
    expect(page.locator(".approve[aria-disabled=true], .stale")).to_have_count(0)
    page.evaluate("async () => { for (let n = 3; n--; ) await new Promise(requestAnimationFrame) }")


def inspect(page, name):
    for width in (1440, 1000, 390):
        page.set_viewport_size({"width": width, "height": 900})
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            settle(page)
            photograph(page, f"{name}-{width}-{scheme}", full_page=True)
            assert page.evaluate(CUT_OFF) == [], (width, scheme)
            assert page.evaluate(FAINT) == [], (width, scheme)


@pytest.mark.parametrize("name", READY)
def test_a_page_fits_the_window_and_can_be_read(visit, proposals, name):
    held = pb.Timestamp(seconds=1_800_000_060)
    draft = {"source": "mechanistic", "hit_count": 3, "intent": "", "findings": []}
    draft["grants"] = ["wget can now GET docs.example.org/guide"]
    proposals += [proposal("allow_docs", **draft), proposal(held_until_time=held)]
    page = visit(name)
    expect(page.locator(READY[name]).first).to_be_visible()

    inspect(page, name)


def test_each_page_says_what_to_do_while_it_has_nothing_to_show(visit, bare_gateway, proposals):
    for name, title in {
        "sandboxes": "No sandboxes yet",
        "decisions": "No decisions yet",
        "reach": "No sandboxes yet",
        "revisions": "No global policy",
        "inbox": "Nothing is waiting",
    }.items():
        page = visit(name, bare_gateway)
        expect(page.locator(f".{name} .empty h2")).to_have_text(title)
        photograph(page, f"empty-{name}")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("nacre console", exact=True).last).to_be_visible()
    inspect(page, "signed-out")


def test_the_editor_and_its_errors_fit_too(visit):
    page = visit("lab")
    expect(page.locator(".proposal")).to_have_count(4)
    page.get_by_role("button", name="Edit read_docs").click()
    page.keyboard.type("  read docs")
    page.get_by_text("Try a request of your own").click()
    expect(page.locator(".problems .bad")).to_be_visible()

    photograph(page, "lab-editing", full_page=True)
    assert page.evaluate(CUT_OFF) == []


def test_the_picture_in_the_manual_shows_an_action_and_a_finding(visit):
    page = visit("lab")
    page.set_viewport_size({"width": 1360, "height": 820})
    expect(page.get_by_text("the real github key").first).to_be_in_viewport()
    expect(page.get_by_text("a wildcard for the host").first).to_be_in_viewport()
    settle(page)
    page.locator("#user span").evaluate("(name) => name.remove()")  # of whoever runs the test
    photograph(page, "console")

"""Whether a page fits its screen."""

PHONE = {"width": 390, "height": 844}
_BEYOND = """() => [...document.querySelectorAll("main :is(td, th, p, li, h1, pre, text, button, input, .badge)")]
    .filter((each) => {
        const box = each.getBoundingClientRect(), room = each.closest(".card, main").getBoundingClientRect();
        return box.width && (box.left < room.left || box.right > Math.min(room.right, innerWidth));
    })
    .map((each) => each.textContent)"""


def assert_readable(page):
    """No text lies beyond its card or the screen, where it would take scrolling sideways."""
    # A chart is drawn anew just after the window's size has changed.
    page.evaluate("new Promise((resolve) => requestAnimationFrame(resolve))")
    assert page.evaluate(_BEYOND) == []

"""The queue, in Chromium."""

import json
import math
import re
from urllib.parse import urlencode

import pytest

from benchmarks.reviewers import Trial
from layerwatch.review import claims, topics
from tests.support.reviews import NOW, fill, flags_on, record
from tests.support.services import eventually

HOSTILE = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>bold</b> &amp; ${x}'
# The page's clock moves only when a test says so, whatever the machine's load. So no request times out,
# and no warning fades.
CLOCK = """window.clock = 10000;
    const soon = setTimeout;
    window.setTimeout = (then, ms, ...rest) => (ms >= 5000 ? 0 : soon(then, ms, ...rest));
    performance.now = () => window.clock;
    Object.defineProperty(Event.prototype, "timeStamp", { get: () => window.clock });"""


class Reviewer:
    def __init__(self, page, expect):
        self.page, self.expect = page, expect

    def wait(self, ms):
        self.page.evaluate(f"window.clock += {ms}")

    def press(self, keys, after=1100):
        for key in keys:
            self.wait(after)
            self.page.keyboard.press(key)

    def answer(self, key, typed):
        self.press(key)
        self.page.keyboard.type(typed)

    def sees(self, text):
        self.expect(self.page.locator("#text")).to_have_text(text)

    def finds(self, selector, text):
        self.expect(self.page.locator(selector)).to_contain_text(text)

    def is_told(self, text):
        self.finds("#outcomes", text)

    def lists(self, *texts):
        self.expect(self.page.locator(".row div > .text")).to_have_text(list(texts))

    def hold(self, route):
        """Keeps requests back, and returns the function that lets them go."""
        held, pattern = [], f"**/api/{route}"
        self.page.route(pattern, lambda request: held.append(request))

        def release():
            eventually(lambda: self.page.wait_for_timeout(10) or held)
            self.page.unroute(pattern)  # which sends them on

        return release


@pytest.fixture
def review(visit, expect, api, monkeypatch):
    monkeypatch.setattr(claims, "LIFE_SECONDS", math.inf)

    def review(query="", name="", order="strangest", **options):
        script = f"{{ {CLOCK}; localStorage.setItem('reviewer', '{name}') }}"
        page = visit(f"{api.url}/#queue?{query}&order={order}", script, **options)
        expect(page.locator("#list")).to_have_attribute("aria-busy", "false")
        return Reviewer(page, expect)

    return review


def decisions(api):
    return {item["text"]: (item["decision"], item["label"]) for item in api.items(state="decided")}


def fill_groups(store, **sizes):
    for place, (word, size) in enumerate(sizes.items()):
        texts = [f"{word} {word}s {n}" for n in range(size)]
        fill(store, [record(text, n, -n, embedding=[0] * place + [127]) for n, text in enumerate(texts)])


def test_keys_decide_in_order_on_any_layout_and_undo_goes_back(review, store, api):
    fill(store, [record(f"t{n}", n, -n, prediction="negative" if n == 8 else "positive") for n in range(9)])
    ann = review()
    ann.page.fill("#reviewer", "first")
    ann.page.keyboard.press("Enter")
    ann.press("no")
    keyboard = ann.page.context.new_cdp_session(ann.page)
    keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": "о", "code": "KeyJ"})  # Russian
    ann.sees("t3")
    ann.press("o")
    ann.answer("l", "NEG")
    ann.press(["Tab", "Enter"])
    ann.is_told("Saved: Normal: negative for “t4”")
    assert decisions(api) == {
        "t0": ("normal", "positive"),
        "t1": ("out_of_scope", None),
        "t3": ("out_of_scope", None),
        "t4": ("normal", "negative"),
    }
    assert {item["reviewer"] for item in api.items(state="decided")} == {"first"}

    release = ann.hold("undo")
    ann.press("uun")  # the last must not decide on whatever is there meanwhile
    ann.is_told("nothing is selected")
    release()
    ann.sees("t3")
    assert list(decisions(api)) == ["t0", "t1"]


@pytest.mark.parametrize("has_heard", [False, True])
def test_two_presses_on_anothers_decision_are_both_refused(review, store, api, has_heard):
    fill(store, ["contested", "next"])
    bob = review("state=all")
    if not has_heard:
        bob.page.route("**/api/claims", lambda route: route.abort())
    api.decide(api.items(limit=1), "new_class", label=HOSTILE, reviewer="<i>first</i>")
    if has_heard:
        bob.press("jk")
        bob.finds("#detail", "changed it first")
    bob.press("n")
    bob.is_told(f"Not saved: “contested”. <i>first</i> changed it first, to “New class: {HOSTILE}")
    bob.press("n", after=120)
    bob.press("u")
    bob.is_told("Nothing was undone, since the decision on “contested” was not saved")
    bob.sees("contested")
    bob.press("n")
    assert decisions(api) == {"contested": ("new_class", HOSTILE)}

    bob.page.get_by_text("Decide it again").click()
    bob.press("o")
    bob.is_told(re.compile("Not saved: “contested”.*Saved: Out of scope for “contested”"))
    assert decisions(api) == {"contested": ("out_of_scope", None)}


def test_undo_returns_to_its_item_however_many_have_arrived(review, store, api):
    fill(store, [record(text, n, time=NOW - 9000 - n) for n, text in enumerate(["undone", "older"])])
    ann = review(order="newest")
    ann.press("o")
    ann.is_told("Saved")
    ann.finds("#open-count", re.compile("[12]"))
    fill(store, [record(f"new {n}", 10 + n, time=NOW - n) for n in range(120)])
    ann.page.click("#fresh")
    ann.sees("new 0")
    ann.press("u")
    ann.sees("undone")
    ann.finds("#total", "122 items")
    ann.press("n")
    ann.is_told("Saved: Normal for “undone”")
    assert decisions(api) == {"undone": ("normal", "positive")}


def test_enter_takes_the_name_that_was_typed(review, store, api):
    fill(store, [record(f"t{n}", n, -n, prediction="refund status") for n in range(5)])
    ann = review()
    for key, typed in [("l", "refund\n"), ("c", "refund status\n"), ("c", "refund\n"), ("c", "REFUND\n")]:
        ann.answer(key, typed)
        ann.is_told("Saved")
    ann.answer("c", "stat")
    ann.press(["ArrowDown", "Enter"])
    ann.is_told("Saved")
    labels = [label for _, label in decisions(api).values()]
    assert labels == ["refund", "refund status", "refund", "refund", "refund status"]


def test_one_act_gives_one_decision(review, store, api):
    fill(store, [f"t{n}" for n in range(9)])
    ann = review()
    page, button = ann.page, ann.page.locator("[data-key=o]")
    button.hover()
    for count in (1, 2):  # a slow double click
        ann.wait(450)
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
    ann.is_told("Not decided: “t1” had only just appeared")
    for key in ("Enter", "o"):  # held, the first on the button
        for _ in range(3):
            ann.wait(500)
            page.keyboard.down(key)
        page.keyboard.up(key)
    page.locator("[data-key=c]").click()
    page.keyboard.type("held")
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    ann.is_told("Saved: New class: held for “t3”")
    assert (list(decisions(api)), page.is_visible("#ask")) == (["t0", "t1", "t2", "t3"], False)

    ann.press("/")
    keyboard = page.context.new_cdp_session(page)
    keyboard.send("Input.imeSetComposition", {"text": "t", "selectionStart": 1, "selectionEnd": 1})
    keyboard.send(
        "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229}
    )
    page.keyboard.insert_text("t")
    ann.sees("t4")
    ann.press("no")
    assert (page.input_value("[name=search]"), len(decisions(api))) == ("tno", 4)


def test_the_count_that_a_group_shows_is_what_is_decided(review, store, api):
    fill_groups(store, refund=7, weather=3)
    ann = review(order="groups")
    for n in (4, 5):
        ann.page.get_by_label(f"refunds {n}").uncheck()
    fill(store, [record("refund refunds 9", 9, embedding=[127])])
    ann.press("ejn")  # one member alone
    ann.is_told("Saved: Normal for “refund refunds 0”")
    api.decide(api.items(search="refunds 6"), "normal")
    ann.press("k")
    ann.finds("#detail", "ticked items: 3 of 5")
    ann.press("o")
    ann.press("o", after=600)  # a second tap, which finds the next group
    ann.is_told(re.compile("Not decided: 3 items on “weather.*Saved: Out of scope for 3 items on “refund"))
    assert api.texts(state="out_of_scope") == [f"refund refunds {n}" for n in (1, 2, 3)]
    ann.press("kkk")
    ann.finds("#detail", "ticked items: 0 of 2")
    ann.press("ou")
    ann.finds("#detail", "ticked items: 3 of 5")
    ann.press("u")
    ann.sees("refund refunds 0")
    ann.press("k")
    ann.finds("#detail", "ticked items: 4 of 6")
    assert ann.page.locator(".members :checked").count() == 4
    assert list(decisions(api)) == ["refund refunds 6"]


def test_the_queue_opens_on_topics_and_only_noise_is_decided_unread(review, store, api, monkeypatch):
    monkeypatch.setattr(topics, "LISTED", 3)
    noise = [record("." * n, n, 100) for n in range(1, 6)]
    parcels, refunds = flags_on("late parcel", 5, ood_probability=0.9), flags_on("refund please", 3)
    fill(store, [*noise, record("alone", 0, 50, ood_probability=0.25), *refunds, *parcels])
    ann = review(order="")
    ann.lists(re.compile("parcel"), "Noise", re.compile("refund"), "alone")
    ann.finds("#total", "14 items, 2 topics")
    ann.finds("#detail", re.compile("5 people.*90%.*ticked items: 3 of 5.*2 more items"))
    ann.answer("c", "Parcels\n")
    ann.is_told("Saved: New class: Parcels for 3 items")
    ann.press("o")
    ann.is_told("Saved: Out of scope for 5 items on “Noise”")
    ann.press("u")
    ann.finds("#detail", re.compile("ticked items: 5 of 5.*2 more items"))
    ann.press("k")
    ann.page.get_by_label("2 more items").check()
    ann.answer("c", "Parcels\n")
    with ann.page.expect_download() as download:
        ann.page.get_by_text("Download its training rows").click()
    rows = map(json.loads, download.value.path().read_text().splitlines())
    assert {row["text"]: row["label"] for row in rows} == {flag["text"]: "Parcels" for flag in parcels}
    ann.page.get_by_text("alone", exact=True).click()
    ann.finds(".facts", "Likely out of scope25%")

    ann.page.click("#training")
    ann.page.keyboard.type("Unknown\n")
    ann.is_told("No training rows of “Unknown”")


def test_a_lost_answer_is_asked_for_again_and_undo_takes_that_decision(review, store, api):
    fill(store, ["before", "lost", "after"])
    ann = review()
    ann.press("n")
    ann.is_told("Saved")
    for key, route, told in [("o", "decisions", "Saved"), ("u", "undo", "Undone")]:
        ann.page.route(f"**/api/{route}", lambda route: (route.fetch(), route.abort()))
        ann.press(key)
        ann.is_told(re.compile("No answer yet to .*“lost”"))
        ann.page.unroute_all(behavior="wait")
        ann.is_told(f"{told}: Out of scope for “lost”")
    ann.sees("lost")
    with store.reading() as database:
        assert database.execute("SELECT count(*) FROM actions").fetchone()[0] == 2
    assert list(decisions(api)) == ["before"]

    ann.page.route("**/api/decisions", lambda route: route.fulfill(status=503, json={"error": "Disk full."}))
    ann.press("o")
    ann.is_told("Not saved: Out of scope for “lost”. Disk full.")
    ann.lists("lost", "after")


def test_two_reviewers_who_start_at_the_top_get_different_items(review, store, api):
    fill(store, [f"t{n}" for n in range(12)])
    ann, bob = review(name="first"), review(name="second")
    ann.sees("t0")
    bob.sees("t5")
    ann.press("jk")
    bob.press("jk")
    bob.finds(".row >> nth=0", "With first")
    for _ in range(4):
        for reviewer in (ann, bob):
            reviewer.press("o")
            reviewer.is_told("Saved")
    assert [item["reviewer"] for item in api.items(state="decided")] == ["first"] * 4 + ["second"] * 4
    bob.page.reload()
    bob.sees("t9")


def test_items_whose_decisions_are_still_on_their_way_are_kept_from_others(review, store, api):
    fill(store, [f"t{n}" for n in range(12)])
    ann = review(name="first")
    release = ann.hold("decisions")
    third = api.items()[2]["key"]

    def claims_the_third(answer):
        asked = answer.request.post_data_json
        return answer.url.endswith("/claims") and asked["entries"][0][0]["key"] == third

    with ann.page.expect_response(claims_the_third):
        ann.press("oo")
    review(name="second").sees("t7")
    release()
    ann.is_told("Saved: Out of scope for “t1”")


def test_two_reviewers_on_one_item_part_as_soon_as_a_claim_gets_through(review, store, api):
    fill(store, [f"t{n}" for n in range(12)])
    ann, bob = review(name="first"), review(name="second")
    bob.page.route("**/api/claims", lambda route: route.abort())
    bob.page.reload()
    bob.sees("t0")
    bob.page.unroute_all(behavior="wait")
    bob.finds("#detail", "first is reviewing this")
    bob.press("o")
    bob.sees("t5")
    ann.sees("t0")


def test_two_clumsy_reviewers_store_only_what_they_decided(browser, store, api):
    found = Trial(browser, api.url, store, mishaps=0.35).run(24)
    assert all(found[mishap] for mishap in ("double taps", "undos", "dropped answers")), found
    faults = ("stored, but not made by that reviewer on that item", "standing, though undone", "lost")
    assert [found[fault] for fault in faults] == [0, 0, 0]


def test_filters_and_searches_find_the_right_items_and_back_undoes_them(review, store, api):
    messages = [
        ("Café in İstanbul", "en", -60),
        ("Café in İstanbul", "de", -30),
        ("I don’t know", "fr", -30),
        ("ещё раз", "en", -30),
        ("not my own parcel", "de", -60),
        ("not my own parcel", "de", 0),
        ("my parcel", "de", -29),
    ]
    fill(store, [record(t, n, -n, NOW + 60_000 * at, segment=s) for n, (t, s, at) in enumerate(messages)])
    api.decide(api.items(search='"my parcel"'), "normal")
    incident = {"kind": "flags", "state": "all", "since": NOW - 2_000_000, "until": NOW - 1_000_000}
    ann = review(urlencode(incident | {"segment": ["de", "fr"]}, doseq=True))
    ann.lists("Café in İstanbul", "I don’t know", "my parcel")
    ann.finds(".facts", "de, en")

    page = ann.page
    page.click("#period")
    page.select_option("[name=segment]", "")
    for search, text in {
        "cafe istanbul": "Café in İstanbul",
        "don't": "I don’t know",
        "еще": "ещё раз",
        "“my parcel”": "my parcel",
    }.items():
        page.fill("[name=search]", search)
        ann.lists(text)
    page.go_back()
    ann.finds("#total", "5 items")
    assert page.input_value("[name=search]") == ""
    page.go_back()
    ann.finds("#total", "4 items")
    assert page.inner_text("[name=segment] :checked") == "de, fr"


def test_every_item_of_a_long_queue_can_be_reached(review, store, api):
    fill(store, [f"t{n}" for n in range(2150)])
    ann = review()
    ann.finds("#total", "2,150 items")
    ann.page.wait_for_function(
        """() => {
            document.querySelector(".scroller").scrollTop = 1e7;
            return document.querySelector("#list").textContent.includes("t2149");
        }"""
    )
    ann.page.get_by_text("t2149").click()
    ann.press("o")
    ann.is_told("Saved: Out of scope for “t2149”")
    ann.finds("#total", "2,149 items")


def test_a_reviewer_gives_several_labels_or_a_number_as_the_head_has_it(review, store, api):
    fill(store, [record("a", 0, 2, labels=["rude", "threat"]), record("b", 1, 1, labels=["rude"])])
    ann = review()
    ann.finds(".facts", "rude, threat")
    ann.finds("#relabel", "Other labels")
    ann.answer("l", "threat\nspam\n\n")
    ann.press("l")
    ann.page.locator("#ask li", has_text="rude").click()
    ann.press(["Enter"])
    ann.is_told("Saved: Normal: no label for “b”")
    fill(store, [record("c", 2, 0, prediction=None, value=3.7)])
    ann.finds("#relabel", "Other value")
    ann.finds(".facts", "3.7")
    ann.answer("l", "zero\n")
    ann.finds("#ask", "not a number")
    ann.page.fill("#ask input", "0")
    ann.press(["Enter"])
    ann.is_told("Saved: Normal: 0 for “c”")
    assert [label for _, label in decisions(api).values()] == [["rude", "spam"], [], 0]


def test_a_phone_shows_the_text_and_the_buttons_and_every_field_is_text(review, expect, store, api):
    near = [{"text": HOSTILE, "label": HOSTILE, "similarity": 0.5}]
    texts = dict.fromkeys(["id", "text_pair", "prediction", "segment", "profile", "version"], HOSTILE)
    fill(
        store, [record("x" * 50_000, 0, 2000, neighbours=near, fields={HOSTILE: [HOSTILE]}, **texts), "next"]
    )
    ann = review(has_touch=True, is_mobile=True, color_scheme="dark")
    page = ann.page
    ann.finds(".neighbours", HOSTILE)
    assert page.inner_text("#detail").count("<b>bold</b>") == 10
    assert page.evaluate("window.ran ?? document.querySelector('main :is(img, script, b)')") is None
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
    for width, height in [(390, 664), (844, 390), (320, 568)]:
        page.set_viewport_size({"width": width, "height": height})
        for button in page.locator("#actions button:visible").all():
            expect(button).to_be_in_viewport(ratio=1)
        expect(page.locator("#text")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.tap("[data-key=o]")
    ann.sees("next")
    page.tap("#show-filters")
    page.select_option("[name=state]", "decided")
    ann.finds("#list", "Out of scope")

    fill_groups(store, refund=4)
    api.decide(api.items(search="refunds 0"), "new_class", label="a long name " * 9)
    page.goto(f"{api.url}/#queue?order=groups&state=all")
    assert page.locator(".members .text").first.bounding_box()["width"] > 150  # beside that name

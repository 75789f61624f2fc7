"""What happened in the streams, from their README. The list is model-labelled, and not complete."""

import re
from typing import NamedTuple


class Event(NamedTuple):
    stream: str
    first: int  # row
    rows: int
    name: str
    pattern: str  # a keyword that matches it names the event

    def spans(self, row: int) -> bool:
        return self.first <= row < self.first + self.rows

    def is_named(self, keywords: list[str]) -> bool:
        return any(re.search(self.pattern, keyword) for keyword in keywords)


EVENTS = [
    Event("firefox-2019", 7111, 401, "Add-ons are disabled", r"add.?on|extension"),
    Event("firefox-2019", 20545, 373, "The address bar changes", r"address|url"),
    Event("stocks", 2434, 223, "Facebook buys WhatsApp", r"whatsapp"),
    Event("stocks", 4074, 134, "Facebook buys Oculus", r"oculus"),
    Event("stocks", 15278, 329, "Apple Watch and iPhone 6", r"watch|iphone"),
    Event("stocks", 30299, 199, "Google becomes Alphabet", r"alphabet"),
    Event("airline", 8060, 6425, "American Airlines enters", r"american|\baa\b"),
    Event("airline", 11374, 400, "JetBlue's fleek", r"fleek"),
    Event(
        "health-news",
        22980,
        172,
        "Insurance exchanges open",
        r"exchange|obamacare|insurance|marketplace|\baca\b",
    ),
    Event("health-news", 38263, 1049, "Ebola becomes a main story", r"ebola"),
    Event("health-news", 43066, 3700, "Ebola in the US", r"ebola|dallas|texas"),
    Event("health-news", 55774, 2411, "Measles at Disneyland", r"measles|disney"),
]

# Any surge or incident that starts in the first two counts against them, whatever its keywords.
NON_EVENTS = [
    Event("stocks", 8017, 600, "527 accounts retweet one text", ""),
    Event("health-news", 24159, 300, "One account repeats its headlines", ""),
    Event(
        "firefox-2019",
        0,
        27931,
        "A version number or month's name",
        r"\d|\b(version|ff|v|january|february|march|april|may|june|july|august|(septem|octo|novem|decem)ber)\b",
    ),
]

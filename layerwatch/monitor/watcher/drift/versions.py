"""Which versions of the model have traffic."""

from dataclasses import dataclass, field

from layerwatch.monitor.watcher.classes import OTHER
from layerwatch.times import DAY_MS

# Versions with traffic at one time; further ones are pooled.
MAX_VERSIONS = 20  # that the main profile scores
MAX_KNOWN = 5 * MAX_VERSIONS  # with those that have ended
MAX_LANES = 16  # that have their own; twice as many as one config can name
# A version has ended once it is silent for all of these: a time, other messages, and times its usual gap.
_SILENT_MS, _SILENT_MESSAGES, _SILENT_GAPS = 600_000, 300, 3
_GAP_KEPT = 0.999  # at each of its messages


@dataclass
class Presence:
    position: int  # of its last message
    time: int
    gap: float = 0.0  # in messages, the longest lately
    has_ended: bool = False
    usual_gap: float = 0.0  # the second longest, since the pause between two tries of a canary is no habit


@dataclass
class Versions:
    """Those of the main profile, where "" stands for messages without one, or those with their own."""

    heard: dict[str, Presence] = field(default_factory=dict)

    @property
    def live(self) -> list[str]:
        return [version for version, presence in self.heard.items() if not presence.has_ended]

    def hear(self, version: str, limit: int, position: int, time: int) -> str:
        """Returns the name that the message counts under."""
        presence = self.heard.get(version)
        is_new = (presence is None or presence.has_ended) and version not in ("", OTHER)
        if is_new and len({*self.live} - {"", OTHER}) >= limit:
            return self.hear(OTHER, limit, position, time)
        if presence is None:
            presence = self.heard[version] = Presence(position, time)
        longest, gap = presence.gap * _GAP_KEPT, position - presence.position
        presence.usual_gap = max(presence.usual_gap * _GAP_KEPT, min(longest, gap))
        presence.gap = max(longest, gap)
        presence.position, presence.time, presence.has_ended = position, time, False
        return version

    def quiet_until(self, time: int) -> int:
        """From now until before this time, `end_silent` and `forget_ended` would do nothing."""
        if len(self.heard) > MAX_KNOWN - MAX_VERSIONS - 2 or any(
            each.time > time for each in self.heard.values()
        ):
            return 0
        due = [each.time + (DAY_MS if each.has_ended else _SILENT_MS) for each in self.heard.values()]
        return min([time + _SILENT_MS, *due])

    def end_silent(self, position: int, time: int) -> list[str]:
        """Returns those that have just ended. A pause in all traffic ends none."""
        ended = []
        for version, presence in self.heard.items():
            presence.time = min(presence.time, time)  # the clock may have been far ahead
            gap = presence.usual_gap if time - presence.time < DAY_MS else 0
            is_silent = position - presence.position >= max(_SILENT_MESSAGES, _SILENT_GAPS * gap)
            if is_silent and time - presence.time >= _SILENT_MS and not presence.has_ended:
                presence.has_ended = True
                ended.append(version)
        return ended

    def forget_ended(self, limit: int, time: int) -> None:
        """A day after their last message, or sooner if there are over `limit` in all."""
        ended = sorted((each.time, name) for name, each in self.heard.items() if each.has_ended)
        room = limit - len(self.heard) + len(ended)
        for place, (last, version) in enumerate(reversed(ended)):
            if place >= room or time - last >= DAY_MS:
                del self.heard[version]

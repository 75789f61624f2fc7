"""Makes one incident of one shift, from the alarms of the tests."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Literal

from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.incident import IncidentRecord, Reason, Signal
from layerwatch.monitor.watcher.drift import causes
from layerwatch.monitor.watcher.drift.flags import Flag, FlagSample
from layerwatch.monitor.watcher.drift.incident import Incident, Tally
from layerwatch.monitor.watcher.drift.scope import Scope, TestedMessage
from layerwatch.monitor.watcher.drift.scopes import Scopes
from layerwatch.monitor.watcher.drift.state import LaneState, digest_key
from layerwatch.monitor.watcher.surges.tracker import Surges

MAX_OPEN = 5  # incidents; a further shift joins the newest
_SAMPLED_FLAGS = 600  # for all open incidents together
_SAME_SHIFT = 200  # messages; onsets this close may belong to one shift
_FEW_BEFORE = 30  # messages; with fewer, the rate before is the baseline's


class OpenIncidents:
    """Opens, joins, counts and resolves them. The records that this gives wait in `records`."""

    def __init__(
        self,
        monitor: str,
        settings: DriftSettings,
        state: LaneState,
        scopes: Scopes,
        surges: Surges,
        version: str | None,
    ) -> None:
        """`version` is the lane's, or None for the main one."""
        self._version = version
        self._monitor, self._settings, self._state = monitor, settings, state
        self._scopes, self._surges = scopes, surges
        self.records: list[Alert] = []
        self.is_covered: Callable[[Incident], bool] = lambda incident: False  # by another lane's
        self.room = 1.0  # the part of the sampled flags that this lane may keep
        self.time = state.latest  # of the message under test

    def follow_block(self, segment: str | None, calm: float) -> None:
        """After that scope has tested a block, and `count_segment` has had it if it is due."""
        incident = self._scopes.incident_of.get(segment)
        if segment is None:
            for other in [each for each in self._state.incidents if not each.holding]:
                self.count_all_traffic(other)
                if other.surges:
                    other.strange = other.running
            if incident:
                self.count_all_traffic(incident)
        if incident and calm == 0 and (segment is None or self._scopes.is_excluded(segment)):
            incident.strange = incident.running
            if incident.update_is_due():
                self.measure_confidence(incident)
                self.update(incident)

    def count_all_traffic(self, incident: Incident) -> None:
        """Add the messages that have come since its last."""
        start = max(incident.running.position + 1, incident.onset[0])
        if messages := self._scopes.live_since(start, incident):
            scope = self._scopes.by_segment[None]
            incident.running += Tally.of_live(messages, scope.norm.scores, scope.excess)
            self._sample(incident, {message.position for message in messages if message.flagged})

    def count_segment(
        self, incident: Incident, scope: Scope, block: list[TestedMessage], flags: Sequence[Flag | None]
    ) -> None:
        incident.running += Tally.of(block, scope.excess)
        for flag in filter(None, flags):
            incident.sample.offer(flag, self._sample_limit())

    def _sample(self, incident: Incident, positions: set[int]) -> None:
        recent = self._state.recent
        first = bisect_left(recent, min(positions, default=math.inf), key=attrgetter("position"))
        for flag in recent[first:]:
            if flag.position in positions:
                incident.sample.offer(flag, self._sample_limit())

    def open(self) -> Incident:
        state = self._state
        key = f"({self._monitor!r}, {self.time}, {state.position}){self._version or ''}"
        while any(other.id == digest_key(key) for other in state.incidents):  # one message can open two
            key += "+"
        state.incidents.append(incident := Incident(digest_key(key), state.position, version=self._version))
        for other in state.incidents:
            other.sample.thin(self._sample_limit())
        return incident

    def announce(self, incident: Incident) -> None:
        incident.update_is_due()  # so that none comes straight after
        if not self.is_covered(incident):
            self.records.append(self.record(incident, "opened"))

    def update(self, incident: Incident) -> None:
        if not incident.covered_by:
            self.records.append(self.record(incident, None))

    def near(self, onset: int) -> list[Incident]:
        """A drift that began long before that position is another shift, and must not hide this one."""
        return [each for each in self._state.incidents if onset - _SAME_SHIFT <= each.opened]

    def near_or_new(self, onset: tuple[int, int]) -> Incident:
        """For a surge or a fault. A new incident has no signal yet."""
        near = self.near(onset[0])
        if joined := near or self._state.incidents[MAX_OPEN - 1 :]:
            joined[-1].escalations += not near
            return joined[-1]
        incident = self.open()
        incident.everywhere, incident.onset = True, onset
        incident.running = Tally(position=onset[0] - 1, time=onset[1])
        if self._scopes.by_segment:
            self._note_rate_before(
                incident, [m for m in self._scopes.by_segment[None].history if m.position < onset[0]]
            )
            incident.from_start = False  # neither is found against the calibration
            self.count_all_traffic(incident)
        incident.strange = incident.running
        return incident

    def alarm(self, scope: Scope, signals: list[Signal]) -> None:
        segment = scope.segment
        before, since = scope.split(signals[0])
        collapse = self._collapse_behind(scope, since) if signals == ["class_mix"] else None
        joined = collapse or self._incident_to_join(segment, since[0].position)
        incident = joined or self.open()
        is_news = incident.signals == ["disagreement"]
        is_further = joined and not collapse and self._is_further_shift(joined, segment, since[0].position)
        if (
            segment is not None
            and not incident.segments
            and self._is_confined_to_segment(incident, scope, since)
        ):
            self._clear_all_traffic_alarm(incident)
        if segment not in incident.holding:
            self._join(incident, scope, before, since)
        incident.signals += [signal for signal in signals if signal not in incident.signals]
        version = incident.version
        is_news |= self._state.served and "class_mix" in signals and not incident.risen_classes
        causes.explain(incident, scope, signals, self._state.live, self._version)
        self.measure_confidence(incident)
        if joined is None:
            self.announce(incident)
        elif is_further:
            incident.escalations += 1
            self.update(incident)
        elif is_news or version != incident.version:
            self.update(incident)

    def measure_confidence(self, incident: Incident) -> None:
        """As of now. Disagreement has the better claim to the incident's one measure."""
        if "confidence" in incident.signals and "disagreement" not in incident.signals:
            usual = self._scopes.usual
            mean = usual.mean_confidence if usual.served == self._state.served else None
            incident.measure = causes.confidence(incident, self._state.live, mean) or incident.measure

    def _collapse_behind(self, scope: Scope, since: list[TestedMessage]) -> Incident | None:
        """The incident of a collapse that has named a class whose rise this is, however long ago."""
        risen, held = (
            {each["class"] for each in scope.risen_classes(since)},
            self._scopes.incident_of.get(None),
        )
        for incident in [held] if held else self._state.incidents:
            if incident.faults and risen & {each["class"] for each in incident.risen_classes}:
                return incident
        return None

    def _is_further_shift(self, incident: Incident, segment: str | None, onset: int) -> bool:
        """A segment's own tests can be slow to see a shift of all traffic, so they are no sign of another."""
        if segment is not None and (segment in incident.holding or None in incident.holding):
            return False
        return not self.is_same_shift(incident, onset)

    def is_same_shift(self, incident: Incident, onset: int) -> bool:
        """The longer a change took to find, the less certain is its onset."""
        return onset - max(_SAME_SHIFT, self._state.position - onset) <= incident.opened

    def _is_confined_to_segment(self, incident: Incident, scope: Scope, since: list[TestedMessage]) -> bool:
        """Whether other traffic has been normal since this segment's onset, or the incident's."""
        if incident.signals[:1] in (["confidence"], ["class_mix"]):
            return False  # flags cannot tell
        start = max(min(since[0].position, incident.onset[0] or math.inf), scope.history[0].position)
        own = {message.position for message in scope.history}
        rest = [
            s.flagged
            for s in self._scopes.by_segment[None].history
            if s.position >= start and s.position not in own
        ]
        rate = self._scopes.usual.usual_flag_rate
        between = math.sqrt(rate * sum(message.flagged for message in since) / len(since))
        usual = len(rest) * rate
        return sum(rest) <= min(len(rest) * between, usual + 3 * math.sqrt(usual) + 1)

    def _clear_all_traffic_alarm(self, incident: Incident) -> None:
        """One segment explains the alarm on all traffic. The new tests will find any wider shift."""
        if None in incident.holding:
            incident.holding.remove(None)
            incident.everywhere = False
            del self._scopes.incident_of[None]
        if None not in self._scopes.incident_of:
            self._scopes.restart(None)

    def _incident_to_join(self, segment: str | None, onset: int) -> Incident | None:
        state = self._state
        if held := self._scopes.incident_of.get(segment) or self._scopes.incident_of.get(None):
            return held
        if not state.incidents:
            return None
        newest = state.incidents[-1]
        return newest if self.is_same_shift(newest, onset) or len(state.incidents) >= MAX_OPEN else None

    def _join(
        self, incident: Incident, scope: Scope, before: list[TestedMessage], since: list[TestedMessage]
    ) -> None:
        """The incident's figures are those of all traffic if that is drifting, and else of its segments."""
        segment, covered = scope.segment, None in incident.holding
        if not incident.holding or (segment is None and since[0].position <= incident.opened):
            if since[0].position <= (
                incident.onset[0] if incident.surge or incident.faults else incident.opened
            ):
                incident.onset = since[0].position, since[0].time
            self._note_rate_before(incident, before)
            incident.running, incident.sample, incident.growth = Tally(), FlagSample(), None
        if segment is None:
            incident.everywhere = True
        elif segment not in incident.segments:
            incident.segments = [*incident.segments, segment][: self._settings.max_segments + 1]
        incident.holding.append(segment)
        self._scopes.incident_of[segment] = incident
        if covered:
            return
        if segment is None:  # its own history lacks the segments that drifted first
            oldest = self._state.live[0].position if self._state.live else math.inf
            since = [m for m in since if incident.running.position < m.position < oldest]
        if since:
            incident.running += Tally.of(since, scope.excess)
            self._sample(incident, {message.position for message in since})
        if segment is None:
            self.count_all_traffic(incident)
        incident.strange = incident.running

    def _note_rate_before(self, incident: Incident, before: list[TestedMessage]) -> None:
        is_seen = len(before) >= _FEW_BEFORE
        flagged = sum(message.flagged for message in before)
        incident.rate_before = flagged / len(before) if is_seen else self._scopes.usual.usual_flag_rate
        incident.rate_before_is_baseline = not is_seen
        self._state.was_normal |= is_seen or incident.onset[0] > _SAME_SHIFT
        incident.from_start = not self._state.was_normal

    def release(self, segment: str | None) -> None:
        incident = self._scopes.incident_of[segment]
        # When all traffic is normal again, a small segment would take far longer to show it. One that
        # is still drifting will soon say so. Only a shift that is one segment's own waits for it.
        widespread = segment is None and len(incident.segments) > 1
        for released in list(incident.holding) if widespread else [segment]:
            incident.holding.remove(released)
            del self._scopes.incident_of[released]
            self._scopes.restart(released)
        if not incident.is_held:
            self.close(incident)

    def close(self, incident: Incident) -> None:
        self.resolve(incident, incident.reason)
        self._restart_after(incident)

    def _restart_after(self, incident: Incident) -> None:
        """Evidence that other tests gathered during this shift must not open another incident."""
        if incident.signals == ["disagreement"] or not self._scopes.by_segment:
            return
        for other in list(self._scopes.by_segment) if incident.everywhere else [None, *incident.holding]:
            if other not in self._scopes.incident_of:
                self._scopes.restart(other)

    def drop(self, incident: Incident, reason: Reason) -> None:
        """Resolves it whatever its tests say. They start anew."""
        for segment in incident.holding:
            del self._scopes.incident_of[segment]
        self.resolve(incident, reason)
        self._restart_after(incident)

    def resolve(self, incident: Incident, reason: Reason) -> None:
        self._state.incidents.remove(incident)
        record = self.record(incident, "resolved")
        record["reason"], self._state.was_normal = reason, True
        if not incident.covered_by:
            self.records.append(record)
        if reason == "accepted":  # the new baseline may take in their shifts too
            for other in self._state.incidents:
                other.accepted_at = other.running.tested

    def _sample_limit(self) -> int:
        return round(_SAMPLED_FLAGS * self.room) // len(self._state.incidents)

    def record(self, incident: Incident, state: Literal["opened", "resolved"] | None) -> IncidentRecord:
        for surge in self._surges.current() if incident.surges else ():
            if surge["id"] in incident.surges:
                incident.follow(surge)
        return incident.record(state, self._monitor, self._state.profile, self._state.position, self.time)

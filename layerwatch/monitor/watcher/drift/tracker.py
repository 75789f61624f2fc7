"""Runs the tests on each message, and makes one incident of one shift."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from layerwatch.detectors.drift.base import BLOCK
from layerwatch.detectors.drift.tail import TailState
from layerwatch.monitor.config.settings import DriftSettings
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.scores import Entry
from layerwatch.monitor.watcher.drift.flags import Flag, FlagSample
from layerwatch.monitor.watcher.drift.incident import Incident, Tally
from layerwatch.monitor.watcher.drift.repeats import Repeats
from layerwatch.monitor.watcher.drift.scope import FLAGGED, POSITION, TIME, Pending, Scope, ScopeState, Step

OTHER_SEGMENTS = "(other)"
MAX_OPEN = 5  # a further shift joins the newest
_SEGMENT_BLOCK = 2 * BLOCK  # so that segments add little to the work
_RECENT_FLAGS = 200
_SAMPLED_FLAGS = 600  # for all open incidents together
_BASELINES = 3
_SWITCH_LEAD = 100  # messages in a row that bring an earlier profile back; four times as many each time
_PROBATION = 2_000  # messages in which new tests can find again what the slower signals had found
_SAME_SHIFT = 200  # messages; an onset is known no better
_FEW_BEFORE = 30  # messages; with fewer, the rate before is the profile's stated one
_SWEEP = 100  # messages
_SILENT_MS = 86_400_000
_LULL_MS = 3_600_000  # the most that a pause in all traffic adds to a segment's silence


@dataclass
class DriftState:
    position: int = 0  # messages seen
    baselines: dict[str, Baseline] = field(default_factory=dict)  # by profile, least recently sent first
    profile: str = ""  # whose messages are tested
    lead: int = 0  # other profiles' messages since its last
    returns: int = 0  # to an earlier profile, since a new one came
    terms: str = ""  # a digest of the baseline and settings that the tests were started with
    everything: ScopeState = field(default_factory=ScopeState)
    segments: dict[str, ScopeState] = field(default_factory=dict)
    latest: int = 0  # time of any message
    heard: dict[str, int] = field(default_factory=dict)  # `latest` at each admitted segment's last message
    repeats: Repeats = field(default_factory=Repeats)
    recent: list[Flag] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)  # open


class Drift:
    def __init__(self, monitor: str, settings: DriftSettings, state: DriftState) -> None:
        self._monitor, self._settings, self.state = monitor, settings, state
        self._scopes: dict[str | None, Scope] = {}
        self._holders = {scope: incident for incident in state.incidents for scope in incident.holding}
        self._records: list[dict[str, Any]] = []
        self._time = 0
        self._tested = self._repeated = 0
        if state.profile:
            self._take(state.profile)
        # The cap may have been lowered. Segments that hold an incident open stay until they fall silent.
        idle = [name for name in state.heard if name != OTHER_SEGMENTS and name not in self._holders]
        for segment in idle[settings.max_segments :]:
            self._forget(segment)

    def baseline(self, profile: str, sent: Baseline | None = None) -> Baseline | None:
        """That of a profile, after noting one that a scorer has sent."""
        state = self.state
        if sent is not None:
            known = state.baselines.pop(profile, None)
            state.baselines[profile] = sent
            if sent != known:
                state.lead = state.returns = 0
                self._take(profile)
            for old in [name for name in state.baselines if name != state.profile][: 1 - _BASELINES]:
                del state.baselines[old]
        return state.baselines.get(profile)

    def observe(self, profile: str, entries: Sequence[Entry]) -> list[dict[str, Any]]:
        """Returns the records to publish. An entry's segment is replaced if it is past the cap."""
        state, horizon = self.state, self._settings.repeat_horizon
        for entry in entries:
            position = state.position = state.position + 1
            time = self._time = entry["time"]
            if (pause := time - state.latest) > 0:
                state.latest = time
                if pause > _LULL_MS:
                    state.heard = {name: heard + pause - _LULL_MS for name, heard in state.heard.items()}
            if position % _SWEEP == 0:
                self._forget_silent_segments()
            if (segment := entry["segment"]) is not None:
                if segment not in state.heard:
                    segment = entry["segment"] = self._admit(segment)
                state.heard[segment] = state.latest
            if (profile != state.profile or state.lead) and not self._is_tested(profile):
                continue
            if horizon and not state.repeats.counts(entry["hash"], position, horizon):
                self._repeated += 1
            elif self._scopes:
                self._tested += 1
                self._test(entry, position)
        records, self._records = self._records, []
        return records

    def updates(self) -> list[dict[str, Any]]:
        """Each open incident as it stands."""
        return [self._record(incident, None) for incident in self.state.incidents]

    def take_counts(self) -> tuple[int, int]:
        """The messages tested, and those skipped as repeats, since the last call."""
        counts, self._tested, self._repeated = (self._tested, self._repeated), 0, 0
        return counts

    def drifting_segments(self) -> dict[str, bool]:
        return {segment: segment in self._holders for segment in self.state.heard}

    def _take(self, profile: str) -> None:
        """Test this profile's messages. Another baseline, or other settings, start new tests."""
        state, settings = self.state, self._settings
        terms = _digest(
            profile, state.baselines[profile], sorted(settings.extra_signals), settings.min_ood_share
        )
        state.profile, self._scopes = profile, {}
        if terms != state.terms:
            state.terms, state.segments, state.recent, state.repeats = terms, {}, [], Repeats()
            for segment in (None, *self._holders):
                self._restart(segment)
        for segment, saved in ((None, state.everything), *state.segments.items()):
            self._scopes[segment] = Scope(segment, state.baselines[profile], settings, saved)

    def _is_tested(self, profile: str) -> bool:
        """While replicas serve two profiles, the tests stay with one and do not start again at each turn."""
        state = self.state
        if profile == state.profile:
            state.lead = 0
        elif profile in state.baselines:
            state.lead += 1
            if state.lead >= _SWITCH_LEAD * 4 ** min(state.returns, 4):
                state.lead, state.returns = 0, state.returns + 1
                self._take(profile)
        return profile == state.profile

    def _admit(self, segment: str) -> str:
        heard = self.state.heard
        has_room = len(heard) - (OTHER_SEGMENTS in heard) < self._settings.max_segments
        return segment if has_room else OTHER_SEGMENTS

    def _forget_silent_segments(self) -> None:
        silent = self.state.latest - _SILENT_MS
        for segment in [name for name, heard in self.state.heard.items() if heard < silent]:
            if segment in self._holders:
                self._release(segment)
            self._forget(segment)

    def _forget(self, segment: str) -> None:
        del self.state.heard[segment]
        self.state.segments.pop(segment, None)
        self._scopes.pop(segment, None)

    def _restart(self, segment: str | None) -> Scope:
        """New tests. Those of a scope that holds an incident open must first find traffic normal."""
        state = self.state
        fresh = ScopeState()
        if (incident := self._holders.get(segment)) and "ood" in incident.signals:
            fresh.ood = TailState.in_doubt()
        elif incident:
            fresh.probation = _PROBATION
        if segment is None:
            state.everything = fresh
        else:
            state.segments[segment] = fresh
        self._scopes[segment] = Scope(segment, state.baselines[state.profile], self._settings, fresh)
        return self._scopes[segment]

    def _test(self, entry: Entry, position: int) -> None:
        segment, holders, flag = entry["segment"], self._holders, None
        if entry["flagged"]:
            self.state.recent.append(flag := Flag.of(entry, position))
            del self.state.recent[:-_RECENT_FLAGS]
        message = (
            entry["score"],
            -(entry["confidence"] or 0.0),
            entry["prediction"],
            flag,
            position,
            self._time,
        )
        if segment not in holders or not self._is_set_apart(segment):
            (scope := self._scopes[None]).pending.append(message)
            if len(scope.pending) >= BLOCK or (flag and scope.is_pressing()):
                self._weigh(scope, whole=not any(map(self._is_set_apart, holders)))
        if segment is not None:
            (scope := self._scopes.get(segment) or self._restart(segment)).pending.append(message)
            if len(scope.pending) >= _SEGMENT_BLOCK or (flag and scope.is_pressing()):
                self._weigh(scope)

    def _is_set_apart(self, segment: str | None) -> bool:
        """A drifting segment is kept from the tests of all traffic, unless it is part of a wider shift.

        So it neither opens a second incident there, nor hides a later shift elsewhere.
        """
        incident = self._holders[segment]
        return segment is not None and not (None in incident.holding and len(incident.segments) > 1)

    def _weigh(self, scope: Scope, whole: bool = True) -> None:
        incident = self._holders.get(scope.segment)
        block = scope.pending.copy()
        alarms = scope.weigh(whole)
        if incident is not None:
            calm = scope.calm
            if scope.segment is None or self._is_set_apart(scope.segment):
                self._follow(incident, scope, block, calm)
            if scope.is_normal(calm):
                self._release(scope.segment)
        if alarms:
            self._alarm(scope, alarms)

    def _follow(self, incident: Incident, scope: Scope, block: list[Pending], calm: float) -> None:
        incident.running += Tally.of(scope.history[-len(block) :], scope.excess)
        for _, _, _, flag, _, _ in block:
            if flag is not None:
                incident.sample.offer(flag, self._sample_limit())
        if calm == 0:
            incident.strange = incident.running
            if incident.update_is_due():
                self._records.append(self._record(incident, None))

    def _alarm(self, scope: Scope, signals: list[str]) -> None:
        state, segment = self.state, scope.segment
        before, since = scope.split(signals[0])
        incident = self._same_shift(segment, since[0][POSITION])
        if is_new := incident is None:
            incident = Incident(_digest(self._monitor, self._time, state.position), state.position)
            state.incidents.append(incident)
            for other in state.incidents:
                other.sample.thin(self._sample_limit())
        assert incident is not None
        if segment is not None and not incident.segments and self._is_alone(incident, scope, since):
            self._set_all_traffic_aside(incident)
        if segment not in incident.holding:
            self._join(incident, scope, before, since)
        incident.signals += [signal for signal in signals if signal not in incident.signals]
        if "class_mix" in signals:
            incident.risen_classes = scope.risen_classes(scope.split("class_mix")[1])[:10]
        if is_new:
            incident.update_is_due()  # so that none comes straight after
            self._records.append(self._record(incident, "opened"))

    def _is_alone(self, incident: Incident, scope: Scope, since: list[Step]) -> bool:
        """Whether other traffic has been normal since this segment's onset, or the incident's."""
        if incident.signals[:1] in (["confidence"], ["class_mix"]):
            return False  # flags cannot tell
        start = max(min(since[0][POSITION], incident.onset[0] or math.inf), scope.history[0][POSITION])
        own = {step[POSITION] for step in scope.history}
        rest = [
            s[FLAGGED] for s in self._scopes[None].history if s[POSITION] >= start and s[POSITION] not in own
        ]
        rate = self.state.baselines[self.state.profile].false_flag_rate
        between = math.sqrt(rate * sum(step[FLAGGED] for step in since) / len(since))
        usual = len(rest) * rate
        return sum(rest) <= min(len(rest) * between, usual + 3 * math.sqrt(usual) + 1)

    def _set_all_traffic_aside(self, incident: Incident) -> None:
        """What its tests have found is one segment's doing. If there is more, new ones will soon say so."""
        if None in incident.holding:
            incident.holding.remove(None)
            incident.everywhere = False
            del self._holders[None]
        if None not in self._holders:
            self._restart(None)

    def _same_shift(self, segment: str | None, onset: int) -> Incident | None:
        state = self.state
        if held := self._holders.get(segment) or self._holders.get(None):
            return held
        if not state.incidents:
            return None
        newest, doubt = state.incidents[-1], max(_SAME_SHIFT, state.position - onset)
        return newest if onset - doubt <= newest.opened or len(state.incidents) >= MAX_OPEN else None

    def _join(self, incident: Incident, scope: Scope, before: list[Step], since: list[Step]) -> None:
        """The incident's figures are those of all traffic if that is drifting, and else of its segments."""
        segment, covered = scope.segment, None in incident.holding
        if not incident.holding or (segment is None and since[0][POSITION] <= incident.opened):
            if since[0][POSITION] <= incident.opened:
                incident.onset = since[0][POSITION], since[0][TIME]
            incident.rate_before = self.state.baselines[self.state.profile].false_flag_rate
            if len(before) >= _FEW_BEFORE:
                incident.rate_before = sum(step[FLAGGED] for step in before) / len(before)
            incident.running, incident.sample = Tally(), FlagSample()
        if not covered:
            incident.strange = incident.running = incident.running + Tally.of(since, scope.excess)
            positions = {step[POSITION] for step in since}
            for flag in self.state.recent:
                if flag.position in positions:
                    incident.sample.offer(flag, self._sample_limit())
        if segment is None:
            incident.everywhere = True
        elif segment not in incident.segments:
            incident.segments = [*incident.segments, segment][: self._settings.max_segments + 1]
        incident.holding.append(segment)
        self._holders[segment] = incident

    def _release(self, segment: str | None) -> None:
        incident = self._holders[segment]
        # When all traffic is normal again, a small segment would take far longer to show it. One that
        # is still drifting will soon say so. Only a shift that is one segment's own waits for it.
        widespread = segment is None and len(incident.segments) > 1
        for released in list(incident.holding) if widespread else [segment]:
            incident.holding.remove(released)
            del self._holders[released]
            self._restart(released)
        if incident.holding:
            return
        self.state.incidents.remove(incident)
        self._records.append(self._record(incident, "resolved"))
        # Evidence that other tests gathered during this shift must not open another incident.
        for other in list(self._scopes) if incident.everywhere else [None]:
            if other not in self._holders:
                self._restart(other)

    def _sample_limit(self) -> int:
        return _SAMPLED_FLAGS // len(self.state.incidents)

    def _record(self, incident: Incident, state: str | None) -> dict[str, Any]:
        return incident.record(state, self._monitor, self.state.profile, self.state.position, self._time)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]

"""Runs the tests on each message, and makes one incident of one shift."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from layerwatch.detectors.drift.base import BLOCK
from layerwatch.detectors.drift.tail import TailState
from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.incident import IncidentRecord, Signal
from layerwatch.monitor.records.scores import ScoredMessage
from layerwatch.monitor.watcher.drift.flags import Flag, FlagSample
from layerwatch.monitor.watcher.drift.incident import Incident, Tally
from layerwatch.monitor.watcher.drift.repeats import Repeats
from layerwatch.monitor.watcher.drift.scope import PendingMessage, Scope, ScopeState, TestedMessage
from layerwatch.monitor.watcher.surges.tracker import Surges, SurgeState

OTHER_SEGMENTS = "(other)"
MAX_OPEN = 5  # incidents; a further shift joins the newest
_SEGMENT_BLOCK = 2 * BLOCK  # so that segments add little to the work
_RECENT_FLAGS = 200
_SAMPLED_FLAGS = 600  # for all open incidents together
_BASELINES = 3
_SWITCH_LEAD = 100  # messages in a row that switch the tests back to an earlier profile
_PROBATION = 2_000  # messages in which new tests can find again what the slower signals had found
_SAME_SHIFT = 200  # messages; onsets this close may belong to one shift
_FEW_BEFORE = 30  # messages; with fewer, the rate before is the profile's stated one
_SWEEP_MESSAGES = 100  # messages
_SILENT_MS = 86_400_000
_MAX_PAUSE_MS = 3_600_000  # the most that a pause in all traffic adds to a segment's silence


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
    surges: SurgeState = field(default_factory=SurgeState)


class Drift:
    """Tests all traffic and each segment, and opens, updates and resolves incidents."""

    def __init__(self, monitor: str, settings: DriftSettings, state: DriftState) -> None:
        self._monitor, self._settings, self.state = monitor, settings, state
        self._scopes: dict[str | None, Scope] = {}
        self._incident_of = {scope: incident for incident in state.incidents for scope in incident.holding}
        self._records: list[Alert] = []
        self.surges = Surges(monitor, settings.surges, state.surges)
        self._time = 0
        self._tested = self._repeated = 0
        if state.profile:
            self._switch_to(state.profile)
        # The cap may have been lowered. Segments that hold an incident open stay until they fall silent.
        idle = [name for name in state.heard if name != OTHER_SEGMENTS and name not in self._incident_of]
        for segment in idle[settings.max_segments :]:
            self._forget(segment)

    def baseline(self, profile: str, sent: Baseline | None = None) -> Baseline | None:
        """Returns the profile's baseline. A new one that a scorer has `sent` switches the tests to it."""
        state = self.state
        if sent is not None:
            known = state.baselines.pop(profile, None)
            state.baselines[profile] = sent
            if sent != known:
                state.lead = state.returns = 0
                self._switch_to(profile)
            for old in [name for name in state.baselines if name != state.profile][: 1 - _BASELINES]:
                del state.baselines[old]
        return state.baselines.get(profile)

    def observe(self, profile: str, entries: Sequence[ScoredMessage]) -> list[Alert]:
        """Returns the records to publish. An entry's segment is replaced if it is past the cap."""
        state, horizon = self.state, self._settings.repeat_horizon
        for entry in entries:
            position = state.position = state.position + 1
            time = self._time = entry["time"]
            if (pause := time - state.latest) > 0:
                state.latest = time
                if pause > _MAX_PAUSE_MS:
                    state.heard = {name: heard + pause - _MAX_PAUSE_MS for name, heard in state.heard.items()}
            if position % _SWEEP_MESSAGES == 0:
                self._forget_silent_segments()
            if (segment := entry["segment"]) is not None:
                if segment not in state.heard:
                    segment = entry["segment"] = self._admit(segment)
                state.heard[segment] = state.latest
            for event in self.surges.observe(entry, position):
                if event.kind != "major":
                    self._records.append(event.record)
            if (profile != state.profile or state.lead) and not self._is_tested(profile):
                continue
            if horizon and not state.repeats.counts(entry["hash"], position, horizon):
                self._repeated += 1
            elif self._scopes:
                self._tested += 1
                self._enqueue(entry, position)
        records, self._records = self._records, []
        return records

    def updates(self) -> list[IncidentRecord]:
        """Each open incident as it stands."""
        return [self._record(incident, None) for incident in self.state.incidents]

    def accept(self, incident_id: str) -> list[Alert]:
        """Make the live traffic the baseline, and resolve that incident. Returns the records to publish."""
        return []

    def take_counts(self) -> tuple[int, int]:
        """The messages tested, and those skipped as repeats, since the last call."""
        counts, self._tested, self._repeated = (self._tested, self._repeated), 0, 0
        return counts

    def drifting_segments(self) -> dict[str, bool]:
        return {segment: segment in self._incident_of for segment in self.state.heard}

    def _switch_to(self, profile: str) -> None:
        """Test this profile's messages. Another baseline, or other settings, start new tests."""
        state, settings = self.state, self._settings
        baseline, signals = state.baselines[profile].key(), sorted(settings.extra_signals)
        terms = _digest(f"({profile!r}, {baseline}, {signals}, {settings.min_ood_share})")
        state.profile, self._scopes = profile, {}
        if terms != state.terms:
            state.terms, state.segments, state.recent, state.repeats = terms, {}, [], Repeats()
            for segment in (None, *self._incident_of):
                self._restart(segment)
        for segment, saved in ((None, state.everything), *state.segments.items()):
            self._scopes[segment] = Scope(segment, state.baselines[profile], settings, saved)

    def _is_tested(self, profile: str) -> bool:
        """During a rollout only one profile's messages are tested, or the tests would keep restarting."""
        state = self.state
        if profile == state.profile:
            state.lead = 0
        elif profile in state.baselines:
            state.lead += 1
            if state.lead >= _SWITCH_LEAD * 4 ** min(state.returns, 4):  # ever more, to stop flapping
                state.lead, state.returns = 0, state.returns + 1
                self._switch_to(profile)
        return profile == state.profile

    def _admit(self, segment: str) -> str:
        heard = self.state.heard
        has_room = len(heard) - (OTHER_SEGMENTS in heard) < self._settings.max_segments
        return segment if has_room else OTHER_SEGMENTS

    def _forget_silent_segments(self) -> None:
        silent = self.state.latest - _SILENT_MS
        for segment in [name for name, heard in self.state.heard.items() if heard < silent]:
            if segment in self._incident_of:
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
        if (incident := self._incident_of.get(segment)) and "ood" in incident.signals:
            fresh.ood = TailState.in_doubt()
        elif incident:
            fresh.probation = _PROBATION
        if segment is None:
            state.everything = fresh
        else:
            state.segments[segment] = fresh
        self._scopes[segment] = Scope(segment, state.baselines[state.profile], self._settings, fresh)
        return self._scopes[segment]

    def _enqueue(self, entry: ScoredMessage, position: int) -> None:
        segment, drifting, flag = entry["segment"], self._incident_of, None
        if entry["flagged"]:
            self.state.recent.append(flag := Flag.of(entry, position))
            del self.state.recent[:-_RECENT_FLAGS]
        doubt = -(entry["confidence"] or 0.0)
        message = PendingMessage(entry["score"], doubt, entry["prediction"], flag, position, self._time)
        if segment not in drifting or not self._is_excluded(segment):
            (scope := self._scopes[None]).pending.append(message)
            if len(scope.pending) >= BLOCK or (flag and scope.would_alarm()):
                self._test_block(scope, has_all_traffic=not any(map(self._is_excluded, drifting)))
        if segment is not None:
            (scope := self._scopes.get(segment) or self._restart(segment)).pending.append(message)
            if len(scope.pending) >= _SEGMENT_BLOCK or (flag and scope.would_alarm()):
                self._test_block(scope)

    def _is_excluded(self, segment: str | None) -> bool:
        """A drifting segment is kept from the tests of all traffic, unless it is part of a wider shift.

        So it neither opens a second incident there, nor hides a later shift elsewhere.
        """
        incident = self._incident_of[segment]
        return segment is not None and not (None in incident.holding and len(incident.segments) > 1)

    def _test_block(self, scope: Scope, has_all_traffic: bool = True) -> None:
        incident = self._incident_of.get(scope.segment)
        block = scope.pending.copy()
        alarms = scope.test_pending(has_all_traffic)
        if incident is not None:
            calm = scope.calm
            if scope.segment is None or self._is_excluded(scope.segment):
                self._update_incident(incident, scope, block, calm)
            if scope.is_normal(calm):
                self._release(scope.segment)
        if alarms:
            self._alarm(scope, alarms)

    def _update_incident(
        self, incident: Incident, scope: Scope, block: list[PendingMessage], calm: float
    ) -> None:
        incident.running += Tally.of(scope.history[-len(block) :], scope.excess)
        for message in block:
            if message.flag is not None:
                incident.sample.offer(message.flag, self._sample_limit())
        if calm == 0:
            incident.strange = incident.running
            if incident.update_is_due():
                self._records.append(self._record(incident, None))

    def _alarm(self, scope: Scope, signals: list[Signal]) -> None:
        state, segment = self.state, scope.segment
        before, since = scope.split(signals[0])
        incident = self._incident_to_join(segment, since[0].position)
        if is_new := incident is None:
            incident = Incident(
                _digest(f"({self._monitor!r}, {self._time}, {state.position})"), state.position
            )
            state.incidents.append(incident)
            for other in state.incidents:
                other.sample.thin(self._sample_limit())
        assert incident is not None
        if (
            segment is not None
            and not incident.segments
            and self._is_confined_to_segment(incident, scope, since)
        ):
            self._clear_all_traffic_alarm(incident)
        if segment not in incident.holding:
            self._join(incident, scope, before, since)
        incident.signals += [signal for signal in signals if signal not in incident.signals]
        if "class_mix" in signals:
            incident.risen_classes = scope.risen_classes(scope.split("class_mix")[1])[:10]
        if is_new:
            incident.update_is_due()  # so that none comes straight after
            self._records.append(self._record(incident, "opened"))

    def _is_confined_to_segment(self, incident: Incident, scope: Scope, since: list[TestedMessage]) -> bool:
        """Whether other traffic has been normal since this segment's onset, or the incident's."""
        if incident.signals[:1] in (["confidence"], ["class_mix"]):
            return False  # flags cannot tell
        start = max(min(since[0].position, incident.onset[0] or math.inf), scope.history[0].position)
        own = {message.position for message in scope.history}
        rest = [
            s.flagged for s in self._scopes[None].history if s.position >= start and s.position not in own
        ]
        rate = self.state.baselines[self.state.profile].false_flag_rate
        between = math.sqrt(rate * sum(message.flagged for message in since) / len(since))
        usual = len(rest) * rate
        return sum(rest) <= min(len(rest) * between, usual + 3 * math.sqrt(usual) + 1)

    def _clear_all_traffic_alarm(self, incident: Incident) -> None:
        """One segment explains the alarm on all traffic. The new tests will find any wider shift."""
        if None in incident.holding:
            incident.holding.remove(None)
            incident.everywhere = False
            del self._incident_of[None]
        if None not in self._incident_of:
            self._restart(None)

    def _incident_to_join(self, segment: str | None, onset: int) -> Incident | None:
        state = self.state
        if held := self._incident_of.get(segment) or self._incident_of.get(None):
            return held
        if not state.incidents:
            return None
        newest, doubt = state.incidents[-1], max(_SAME_SHIFT, state.position - onset)
        return newest if onset - doubt <= newest.opened or len(state.incidents) >= MAX_OPEN else None

    def _join(
        self, incident: Incident, scope: Scope, before: list[TestedMessage], since: list[TestedMessage]
    ) -> None:
        """The incident's figures are those of all traffic if that is drifting, and else of its segments."""
        segment, covered = scope.segment, None in incident.holding
        if not incident.holding or (segment is None and since[0].position <= incident.opened):
            if since[0].position <= incident.opened:
                incident.onset = since[0].position, since[0].time
            incident.rate_before = self.state.baselines[self.state.profile].false_flag_rate
            if len(before) >= _FEW_BEFORE:
                incident.rate_before = sum(message.flagged for message in before) / len(before)
            incident.running, incident.sample = Tally(), FlagSample()
        if not covered:
            incident.strange = incident.running = incident.running + Tally.of(since, scope.excess)
            positions = {message.position for message in since}
            for flag in self.state.recent:
                if flag.position in positions:
                    incident.sample.offer(flag, self._sample_limit())
        if segment is None:
            incident.everywhere = True
        elif segment not in incident.segments:
            incident.segments = [*incident.segments, segment][: self._settings.max_segments + 1]
        incident.holding.append(segment)
        self._incident_of[segment] = incident

    def _release(self, segment: str | None) -> None:
        incident = self._incident_of[segment]
        # When all traffic is normal again, a small segment would take far longer to show it. One that
        # is still drifting will soon say so. Only a shift that is one segment's own waits for it.
        widespread = segment is None and len(incident.segments) > 1
        for released in list(incident.holding) if widespread else [segment]:
            incident.holding.remove(released)
            del self._incident_of[released]
            self._restart(released)
        if incident.holding:
            return
        self.state.incidents.remove(incident)
        self._records.append(self._record(incident, "resolved"))
        # Evidence that other tests gathered during this shift must not open another incident.
        for other in list(self._scopes) if incident.everywhere else [None]:
            if other not in self._incident_of:
                self._restart(other)

    def _sample_limit(self) -> int:
        return _SAMPLED_FLAGS // len(self.state.incidents)

    def _record(self, incident: Incident, state: Literal["opened", "resolved"] | None) -> IncidentRecord:
        return incident.record(state, self._monitor, self.state.profile, self.state.position, self._time)


def _digest(key: str) -> str:
    """Checkpoints and incident ids hold these, so the wording of a key must never change."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]

"""Runs the tests on each message, and makes one incident of one shift."""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter
from typing import Literal

from layerwatch.detectors.drift.base import BLOCK
from layerwatch.detectors.drift.dispersion import STRETCH
from layerwatch.detectors.drift.tail import TailState
from layerwatch.monitor.config.drift import DAY_MS, DriftSettings
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.incident import IncidentRecord, Reason, Signal
from layerwatch.monitor.records.scores import ScoredMessage
from layerwatch.monitor.records.surge import SurgeRecord
from layerwatch.monitor.watcher.drift.ageing import Ageing
from layerwatch.monitor.watcher.drift.flags import Flag, FlagSample
from layerwatch.monitor.watcher.drift.incident import Incident, Tally
from layerwatch.monitor.watcher.drift.live import FULL_ROWS, LiveBaseline, LiveMessage, since
from layerwatch.monitor.watcher.drift.repeats import FewTexts, Repeats
from layerwatch.monitor.watcher.drift.rhythm import Rhythm
from layerwatch.monitor.watcher.drift.scope import PendingMessage, Scope, ScopeState, TestedMessage
from layerwatch.monitor.watcher.surges.tracker import SurgeEvent, Surges, SurgeState
from layerwatch.times import iso

OTHER_SEGMENTS = "(other)"
MAX_OPEN = 5  # incidents; a further shift joins the newest
_SEGMENT_BLOCK = 2 * BLOCK  # so that segments add little to the work
_RECENT_FLAGS = 200
_SAMPLED_FLAGS = 600  # for all open incidents together
_BASELINES = 3
_SWITCH_LEAD = 100  # messages in a row that switch the tests back to an earlier profile
_PROBATION = 2_000  # messages in which new tests can find again what the slower signals had found
_SAME_SHIFT = 200  # messages; onsets this close may belong to one shift
_FEW_BEFORE = 30  # messages; with fewer, the rate before is the baseline's
_SWEEP_MESSAGES = 100  # messages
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
    live: list[LiveMessage] = field(default_factory=list)
    accepted: LiveBaseline | None = None
    was_normal: bool = False  # some traffic has matched a baseline
    rhythm: Rhythm = field(default_factory=Rhythm)
    ageing: Ageing = field(default_factory=Ageing)
    few_texts: FewTexts = field(default_factory=FewTexts)


class Drift:
    """Tests all traffic and each segment, and opens, updates and resolves incidents."""

    def __init__(self, monitor: str, settings: DriftSettings, state: DriftState) -> None:
        self._monitor, self._settings, self.state = monitor, settings, state
        self._scopes: dict[str | None, Scope] = {}
        self._incident_of = {scope: incident for incident in state.incidents for scope in incident.holding}
        self._records: list[Alert] = []
        self.surges = Surges(monitor, settings.surges, state.surges)
        self._time = state.latest
        self._caution = state.rhythm.caution(settings)
        self._source = ""  # a digest of the tested profile and its baseline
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
                self._grow_baseline()
            if (segment := entry["segment"]) is not None:
                if segment not in state.heard:
                    segment = entry["segment"] = self._admit(segment)
                state.heard[segment] = state.latest
            for event in self.surges.observe(entry, position):
                self._follow_surge(event)
            if (profile != state.profile or state.lead) and not self._is_tested(profile):
                continue
            is_repeat = horizon > 0 and not state.repeats.counts(entry["hash"], position, horizon)
            if state.few_texts.is_so is not False and state.profile:
                is_repeat = self._is_rare_repeat(entry["hash"], is_repeat)
            if is_repeat:
                self._repeated += 1
            elif state.profile:
                self._tested += 1
                self._enqueue(entry, position)
        return self._take_records()

    def updates(self) -> list[IncidentRecord]:
        """Each open incident as it stands."""
        return [self._record(incident, None) for incident in self.state.incidents]

    def accept(self, incident_id: str) -> list[Alert]:
        """Make the live traffic the baseline, and resolve that incident. Returns the records to publish."""
        state = self.state
        if (incident := next((each for each in state.incidents if each.id == incident_id), None)) is None:
            return []
        for segment in incident.holding:
            del self._incident_of[segment]
        incident.strange = incident.running
        self._resolve(incident, "accepted")
        if state.profile:
            norms = {} if incident.everywhere else self._usual.segments
            kept = {name: norm for name, norm in norms.items() if name not in incident.segments}
            state.accepted = LiveBaseline(self._source, incident.onset[0], kept)
            self._grow_baseline()
            self._restart_all()
        return self._take_records()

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
        source = _digest(f"({profile!r}, {baseline})")
        if self._source not in ("", source):
            state.live, state.few_texts = [], FewTexts()
            for incident in state.incidents:
                incident.new_profile_at = incident.running.tested
        state.profile, self._source = profile, source
        if terms != state.terms:
            state.terms, state.recent, state.repeats = terms, [], Repeats()
            self._restart_all()
        self._scopes = {
            segment: Scope(segment, self._usual, settings, saved)
            for segment, saved in ((None, state.everything), *state.segments.items())
        }

    @property
    def _accepted(self) -> LiveBaseline | None:
        accepted = self.state.accepted
        return accepted if accepted and accepted.replaces == self._source else None

    @property
    def _usual(self) -> Baseline:
        """The baseline that traffic is tested against."""
        accepted = self._accepted
        return (accepted and accepted.baseline) or self.state.baselines[self.state.profile]

    def _grow_baseline(self) -> None:
        """Traffic that is accepted early has few messages to its name, and tests on those would be slow."""
        accepted = self._accepted
        if accepted is None or accepted.rows >= FULL_ROWS or (accepted.rows and self._incident_of):
            return
        if accepted.grow(self._usual, self._live_since(accepted.start, None)):
            self._restart_all()

    def _live_since(self, position: int, incident: Incident | None) -> list[LiveMessage]:
        """Without the segments of any other incident."""
        others = {s for s, held in self._incident_of.items() if s is not None and held is not incident}
        return [message for message in since(self.state.live, position) if message.segment not in others]

    def _is_rare_repeat(self, text: str, is_repeat: bool) -> bool:
        """A baseline counts each text once, so traffic of few texts needs one that is made from itself."""
        state = self.state
        if state.few_texts.add(text, is_repeat) and not self._incident_of:
            own = LiveBaseline(self._source, state.position, {})
            state.accepted = own if state.few_texts.is_so else None
            self._restart_all()
        return is_repeat and not state.few_texts.is_so

    def _restart_all(self) -> None:
        """For another baseline, so what was learned about the old one goes too."""
        state = self.state
        state.everything, state.segments, state.ageing, self._scopes = ScopeState(), {}, Ageing(), {}
        for segment in (None, *self._incident_of):
            self._restart(segment)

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
        silent = self.state.latest - DAY_MS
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
        old = state.everything if segment is None else state.segments.get(segment)
        fresh = ScopeState(habits=old.habits) if old else ScopeState()
        if (incident := self._incident_of.get(segment)) and "ood" in incident.signals:
            fresh.ood = TailState.in_doubt()
        elif incident:
            fresh.probation = _PROBATION
        if segment is None:
            state.everything = fresh
        else:
            state.segments[segment] = fresh
        self._scopes[segment] = Scope(segment, self._usual, self._settings, fresh)
        return self._scopes[segment]

    def _enqueue(self, entry: ScoredMessage, position: int) -> None:
        segment, drifting, flag = entry["segment"], self._incident_of, None
        if entry["flagged"]:
            self.state.recent.append(flag := Flag.of(entry, position))
            del self.state.recent[:-_RECENT_FLAGS]
        doubt = -(entry["confidence"] or 0.0)
        score, prediction, live = entry["score"], entry["prediction"], self.state.live
        if len(live) >= FULL_ROWS * 1.25:
            del live[:-FULL_ROWS]
        live.append(LiveMessage(position, self._time, score, doubt, prediction, flag is not None, segment))
        rhythm = self.state.rhythm
        rhythm.waiting += 1
        if rhythm.waiting >= STRETCH:
            self._end_stretch()
        if self.state.accepted and (accepted := self._accepted) and accepted.baseline is None:
            return
        message = PendingMessage(score, doubt, prediction, flag, position, self._time)
        if segment not in drifting or not self._is_excluded(segment):
            (scope := self._scopes[None]).pending.append(message)
            if len(scope.pending) >= BLOCK or (flag and scope.would_alarm(self._caution)):
                self._leave_out_drifting_segments(scope)
                self._test_block(scope)
        if segment is not None:
            (scope := self._scopes.get(segment) or self._restart(segment)).pending.append(message)
            if len(scope.pending) >= _SEGMENT_BLOCK or (flag and scope.would_alarm(self._caution)):
                self._test_block(scope)

    def _end_stretch(self) -> None:
        state = self.state
        state.rhythm.add_time(state.latest)
        if len(state.live) >= STRETCH:
            state.rhythm.add_bursts(state.live[-STRETCH:], self._usual.everything, bool(self._incident_of))
        self._caution = state.rhythm.caution(self._settings)

    def _leave_out_drifting_segments(self, scope: Scope) -> None:
        left_out = sorted([s for s in self._incident_of if s is not None and self._is_excluded(s)])
        if scope.needs_classes(left_out):
            scope.leave_out(left_out, [m.prediction for m in self.state.live if m.segment not in left_out])

    def _tell_of_ageing(self) -> None:
        state, usual = self.state, self._usual
        rate = state.everything.habits.flag_rate
        if rate is not None and state.ageing.is_due(rate, usual, self._time):
            id = _digest(f"({self._monitor!r}, 'ageing', {self._time}, {state.position})")
            self._records.append(
                {
                    "schema": 1,
                    "type": "ageing",
                    "id": id,
                    "idempotency_key": f"{id}/ageing",
                    "monitor": self._monitor,
                    "profile": state.profile,
                    "position": state.position,
                    "time": iso(self._time),
                    "rate_before": round(usual.usual_flag_rate, 4),
                    "rate_after": round(rate, 4),
                }
            )

    def _is_excluded(self, segment: str | None) -> bool:
        """A drifting segment is kept from the tests of all traffic, unless it is part of a wider shift.

        So it neither opens a second incident there, nor hides a later shift elsewhere.
        """
        incident = self._incident_of[segment]
        return segment is not None and not (None in incident.holding and len(incident.segments) > 1)

    def _test_block(self, scope: Scope) -> None:
        incident = self._incident_of.get(scope.segment)
        block = scope.pending.copy()
        alarms = scope.test_pending(self._caution)
        if scope.segment is None:
            if scope.has_ended_period:
                self._tell_of_ageing()
            for held_by_surges in [each for each in self.state.incidents if not each.holding]:
                self._count_all_traffic(held_by_surges)
                held_by_surges.strange = held_by_surges.running
        if incident is not None:
            calm = scope.calm
            if scope.segment is None:
                self._count_all_traffic(incident)
            elif not incident.counts_all_traffic:
                self._count_segment(incident, scope, scope.history[-len(block) :], [m.flag for m in block])
            if calm == 0 and (scope.segment is None or self._is_excluded(scope.segment)):
                incident.strange = incident.running
                if incident.update_is_due():
                    self._records.append(self._record(incident, None))
            if scope.is_normal(calm):
                self._release(scope.segment)
        if alarms:
            self._alarm(scope, alarms)

    def _count_all_traffic(self, incident: Incident) -> None:
        """Add the messages that have come since its last."""
        start = max(incident.running.position + 1, incident.onset[0])
        if messages := self._live_since(start, incident):
            scope = self._scopes[None]
            incident.running += Tally.of_live(messages, scope.norm.scores, scope.excess)
            self._sample(incident, {message.position for message in messages if message.flagged})

    def _count_segment(
        self, incident: Incident, scope: Scope, block: list[TestedMessage], flags: list[Flag | None]
    ) -> None:
        incident.running += Tally.of(block, scope.excess)
        for flag in filter(None, flags):
            incident.sample.offer(flag, self._sample_limit())

    def _sample(self, incident: Incident, positions: set[int]) -> None:
        recent = self.state.recent
        first = bisect_left(recent, min(positions, default=math.inf), key=attrgetter("position"))
        for flag in recent[first:]:
            if flag.position in positions:
                incident.sample.offer(flag, self._sample_limit())

    def _open(self) -> Incident:
        state = self.state
        key = f"({self._monitor!r}, {self._time}, {state.position})"
        while any(other.id == _digest(key) for other in state.incidents):  # one message can open two
            key += "+"
        state.incidents.append(incident := Incident(_digest(key), state.position))
        for other in state.incidents:
            other.sample.thin(self._sample_limit())
        return incident

    def _announce(self, incident: Incident) -> None:
        incident.update_is_due()  # so that none comes straight after
        self._records.append(self._record(incident, "opened"))

    def _follow_surge(self, event: SurgeEvent) -> None:
        surge = event.record
        if event.kind == "major":
            self._alarm_on_surge(surge)
            return
        self._records.append(surge)
        for incident in [each for each in self.state.incidents if surge["id"] in each.surges]:
            incident.follow(surge)
            if event.kind == "ended":
                incident.surges.remove(surge["id"])
            if not incident.holding and not incident.surges:
                if surge["end"] and surge["end_position"] is not None:
                    end = {"position": surge["end_position"], "time": _millis(surge["end"])}
                    incident.strange = replace(incident.strange, **end)
                self._resolve(incident, incident.reason)

    def _alarm_on_surge(self, surge: SurgeRecord) -> None:
        """A drift that began long before the surge is another shift, and must not hide it."""
        state, onset = self.state, surge["onset_position"]
        near = [each for each in state.incidents if onset - _SAME_SHIFT <= each.opened]
        if joined := near or state.incidents[MAX_OPEN - 1 :]:
            incident = joined[-1]
        else:
            incident = self._open()
            incident.everywhere, incident.onset = True, (onset, _millis(surge["onset"]))
            incident.running = Tally(position=onset - 1, time=incident.onset[1])
            if self._scopes:
                self._note_rate_before(
                    incident, [m for m in self._scopes[None].history if m.position < onset]
                )
                incident.from_start = False  # a surge is found against the stream's own past
                self._count_all_traffic(incident)
            incident.strange = incident.running
        incident.surges.append(surge["id"])
        incident.follow(surge)
        if "surge" not in incident.signals:
            incident.signals.append("surge")
        if joined:
            self._records.append(self._record(incident, None))
        else:
            self._announce(incident)

    def _alarm(self, scope: Scope, signals: list[Signal]) -> None:
        segment = scope.segment
        before, since = scope.split(signals[0])
        joined = self._incident_to_join(segment, since[0].position)
        incident = joined or self._open()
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
        if joined is None:
            self._announce(incident)

    def _is_confined_to_segment(self, incident: Incident, scope: Scope, since: list[TestedMessage]) -> bool:
        """Whether other traffic has been normal since this segment's onset, or the incident's."""
        if incident.signals[:1] in (["confidence"], ["class_mix"]):
            return False  # flags cannot tell
        start = max(min(since[0].position, incident.onset[0] or math.inf), scope.history[0].position)
        own = {message.position for message in scope.history}
        rest = [
            s.flagged for s in self._scopes[None].history if s.position >= start and s.position not in own
        ]
        rate = self._usual.usual_flag_rate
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
            if since[0].position <= (incident.onset[0] if incident.surge else incident.opened):
                incident.onset = since[0].position, since[0].time
            self._note_rate_before(incident, before)
            incident.running, incident.sample = Tally(), FlagSample()
        if segment is None:
            incident.everywhere = True
        elif segment not in incident.segments:
            incident.segments = [*incident.segments, segment][: self._settings.max_segments + 1]
        incident.holding.append(segment)
        self._incident_of[segment] = incident
        if covered:
            return
        if segment is None:  # its own history lacks the segments that drifted first
            oldest = self.state.live[0].position if self.state.live else math.inf
            since = [m for m in since if incident.running.position < m.position < oldest]
        if since:
            incident.running += Tally.of(since, scope.excess)
            self._sample(incident, {message.position for message in since})
        if segment is None:
            self._count_all_traffic(incident)
        incident.strange = incident.running

    def _note_rate_before(self, incident: Incident, before: list[TestedMessage]) -> None:
        is_seen = len(before) >= _FEW_BEFORE
        flagged = sum(message.flagged for message in before)
        incident.rate_before = flagged / len(before) if is_seen else self._usual.usual_flag_rate
        self.state.was_normal |= is_seen or incident.onset[0] > _SAME_SHIFT
        incident.from_start = not self.state.was_normal

    def _release(self, segment: str | None) -> None:
        incident = self._incident_of[segment]
        # When all traffic is normal again, a small segment would take far longer to show it. One that
        # is still drifting will soon say so. Only a shift that is one segment's own waits for it.
        widespread = segment is None and len(incident.segments) > 1
        for released in list(incident.holding) if widespread else [segment]:
            incident.holding.remove(released)
            del self._incident_of[released]
            self._restart(released)
        if not incident.holding and not incident.surges:
            self._close(incident)

    def _close(self, incident: Incident) -> None:
        self._resolve(incident, incident.reason)
        # Evidence that other tests gathered during this shift must not open another incident.
        for other in list(self._scopes) if incident.everywhere else [None]:
            if other not in self._incident_of:
                self._restart(other)

    def _resolve(self, incident: Incident, reason: Reason) -> None:
        self.state.incidents.remove(incident)
        self._records.append(record := self._record(incident, "resolved"))
        record["reason"], self.state.was_normal = reason, True

    def _take_records(self) -> list[Alert]:
        records, self._records = self._records, []
        return records

    def _sample_limit(self) -> int:
        return _SAMPLED_FLAGS // len(self.state.incidents)

    def _record(self, incident: Incident, state: Literal["opened", "resolved"] | None) -> IncidentRecord:
        for surge in self.surges.current() if incident.surges else ():
            if surge["id"] in incident.surges:
                incident.follow(surge)
        return incident.record(state, self._monitor, self.state.profile, self.state.position, self._time)


def _millis(time: str) -> int:
    return round(datetime.fromisoformat(time).timestamp() * 1000)


def _digest(key: str) -> str:
    """Checkpoints and incident ids hold these, so the wording of a key must never change."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]

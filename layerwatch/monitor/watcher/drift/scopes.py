"""The tests of all traffic and of each segment, and the baseline that they share."""

from collections.abc import Mapping

from layerwatch.detectors.drift.tail import TailState
from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.watcher.drift import faults
from layerwatch.monitor.watcher.drift.ageing import Ageing
from layerwatch.monitor.watcher.drift.answers import UNKNOWN, UsualAnswers
from layerwatch.monitor.watcher.drift.incident import Incident
from layerwatch.monitor.watcher.drift.live import LiveBaseline, LiveMessage, since
from layerwatch.monitor.watcher.drift.scope import Scope, ScopeState
from layerwatch.monitor.watcher.drift.state import LaneState

_PROBATION = 2_000  # messages in which new tests can find again what the slower signals had found


class Scopes:
    """The segment None stands for all traffic."""

    def __init__(self, settings: DriftSettings, state: LaneState) -> None:
        self._settings, self._state = settings, state
        self.by_segment: dict[str | None, Scope] = {}
        self.incident_of = {segment: incident for incident in state.incidents for segment in incident.holding}
        self.source = ""  # a digest of the tested profile and its baseline

    @property
    def accepted(self) -> LiveBaseline | None:
        accepted = self._state.accepted
        return accepted if accepted and accepted.replaces == self.source else None

    @property
    def usual(self) -> Baseline:
        """The baseline that traffic is tested against."""
        accepted = self.accepted
        return (accepted and accepted.baseline) or self._state.baselines[self._state.profile]

    @property
    def learns(self) -> bool:
        """Unless the baseline's answers and the traffic's are both our model's, the first may not do."""
        return self._state.served or self._state.baselines[self._state.profile].served

    @property
    def _known_answers(self) -> UsualAnswers | None:
        baseline, served = self._state.baselines[self._state.profile], self._state.served
        if not self.learns:
            return None
        return UsualAnswers.of(baseline) if served == baseline.served and not self.accepted else UNKNOWN

    @property
    def served_classes(self) -> Mapping[str, int]:
        """The baseline's class counts, if they are of production's answers."""
        return known.classes if (known := self._known_answers) else {}

    def learn_answers(self) -> None:
        """After each stretch in which the answers are not in doubt."""
        state = self._state
        if (known := self._known_answers) is not None:
            bursts = max(state.rhythm.classes.factor, state.rhythm.doubts.factor)
            if changed := state.learned.learn(state.live, known, bursts):
                for signal in changed:
                    state.everything.restart_test(signal)
                self.by_segment[None] = self._scope(None, state.everything)

    def resume(self) -> None:
        """The tests go on from their saved states."""
        saved = (None, self._state.everything), *self._state.segments.items()
        self.by_segment = {segment: self._scope(segment, state) for segment, state in saved}

    def _scope(self, segment: str | None, saved: ScopeState) -> Scope:
        known, part = self._known_answers, 1 - 2 * faults.BUDGET * self._state.served
        answers = known and self._state.learned.completing(known)
        return Scope(segment, self.usual, self._settings, saved, answers, part)

    def live_since(self, position: int, incident: Incident | None) -> list[LiveMessage]:
        """Without the segments of any other incident."""
        others = {s for s, held in self.incident_of.items() if s is not None and held is not incident}
        return [message for message in since(self._state.live, position) if message.segment not in others]

    def restart_all(self) -> None:
        """For another baseline, so what was learned about the old one goes too."""
        state = self._state
        state.everything, state.segments, state.ageing, self.by_segment = ScopeState(), {}, Ageing(), {}
        for segment in (None, *self.incident_of):
            self.restart(segment)

    def restart(self, segment: str | None) -> Scope:
        """New tests. Those of a scope that holds an incident open must first find traffic normal."""
        state = self._state
        old = state.everything if segment is None else state.segments.get(segment)
        fresh = ScopeState(habits=old.habits) if old else ScopeState()
        if (incident := self.incident_of.get(segment)) and "ood" in incident.signals:
            fresh.ood = TailState.in_doubt()
        elif incident:
            fresh.probation = _PROBATION
        if segment is None:
            state.everything = fresh
        else:
            state.segments[segment] = fresh
        self.by_segment[segment] = self._scope(segment, fresh)
        return self.by_segment[segment]

    def is_excluded(self, segment: str | None) -> bool:
        """A drifting segment is kept from the tests of all traffic, unless it is part of a wider shift.

        So it neither opens a second incident there, nor hides a later shift elsewhere.
        """
        incident = self.incident_of[segment]
        return segment is not None and not (None in incident.holding and len(incident.segments) > 1)

    @property
    def excluded(self) -> list[str]:
        return sorted([each for each in self.incident_of if each is not None and self.is_excluded(each)])

    def forget(self, segment: str) -> None:
        self._state.segments.pop(segment, None)
        self.by_segment.pop(segment, None)

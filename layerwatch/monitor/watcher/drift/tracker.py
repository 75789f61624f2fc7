"""Passes each message to the surge test, and to the drift tests of the profile that scored it."""

from collections.abc import Mapping
from functools import partial
from itertools import count

from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.columns import Columns, item_at
from layerwatch.monitor.records.incident import IncidentRecord
from layerwatch.monitor.watcher.classes import OTHER
from layerwatch.monitor.watcher.drift.incident import Incident
from layerwatch.monitor.watcher.drift.lane import Lane
from layerwatch.monitor.watcher.drift.messages import BEHIND_MS, MAX_PAUSE_MS, Messages
from layerwatch.monitor.watcher.drift.shifts import cover, uncover
from layerwatch.monitor.watcher.drift.state import DriftState, LaneState
from layerwatch.monitor.watcher.drift.surge_incidents import alarm_on_surge, follow_surge
from layerwatch.monitor.watcher.drift.versions import MAX_KNOWN, MAX_LANES, MAX_VERSIONS
from layerwatch.monitor.watcher.surges.tracker import SurgeEvent, Surges
from layerwatch.times import DAY_MS

_SWEEP_MESSAGES = 100
_BEHIND_MESSAGES = 2_500  # more in a row than one late batch holds
_SKIPPED = 128  # messages that the surge test is offered at a time


class Drift:
    """Takes messages in order of time, and gives the records of incidents, surges and ageing.

    The main profile has a lane of tests, and so has each version with a profile of its own. A lane gets
    its messages in pieces, whose sizes do not change any result.
    """

    def __init__(self, monitor: str, settings: DriftSettings, state: DriftState) -> None:
        self._monitor, self._settings, self.state = monitor, settings, state
        self.surges = Surges(monitor, settings.surges, state.surges)
        self._records: list[Alert] = []  # of all lanes
        self._ended_versions: list[str] = []
        self._lanes: dict[str | None, Lane] = {}
        self._main = self._add_lane(None, state)
        for version, saved in state.lanes.items():
            self._add_lane(version, saved)
        # The cap may have been lowered. Segments that hold an incident open stay until they fall silent.
        idle = [name for name, drifts in self.drifting_segments().items() if name != OTHER and not drifts]
        for segment in idle[settings.max_segments :]:
            self._forget_segment(segment)

    def baseline(self, profile: str, sent: Baseline | None = None) -> Baseline | None:
        """The profile's baseline, or the accepted one. A new one that is `sent` switches the main tests."""
        if found := self._main.baseline(profile, sent):
            return found
        tested = (lane.baseline(profile) for lane in self._lanes.values() if lane.state.profile == profile)
        return next(tested, None) or self.state.version_baselines.get(profile)

    def note_version_baselines(self, baselines: Mapping[str, Baseline]) -> None:
        """Each waits for the first message of a version that its profile has scored."""
        known = self.state.version_baselines
        for profile, baseline in baselines.items():
            known.pop(profile, None)
            known[profile] = baseline
        for old in list(known)[:-MAX_LANES]:
            del known[old]

    def observe(
        self, profile: str, columns: Columns, served: bool = False, is_tested: bool = True
    ) -> list[Alert]:
        """Returns the records to publish. A segment or version past its cap is replaced in `columns`."""
        messages, start = Messages(columns, self.state.position + 1, self.state.latest), 0
        while start < len(messages.times):
            # Whatever concerns all lanes happens at the first message of a piece.
            self._note_time(messages, start)
            self._move_to(self._main, messages, start)
            lane, own = self._route(profile, messages, start)
            if self.state.position % _SWEEP_MESSAGES == 0:
                self._sweep()
            is_steady = lane.is_steady(own, served)
            rows = range(start, self._end_of_piece(messages, start) if is_steady else start + 1)
            self._hear(messages, rows)
            if is_tested:
                self._test(lane, own, messages, rows, served)
            self._move_to(lane, messages, rows[-1])
            start = rows.stop
        return self._take_records()

    def updates(self) -> list[IncidentRecord]:
        """Each open incident as it stands."""
        return [
            lane.incidents.record(incident, None)
            for lane in self._lanes.values()
            for incident in lane.state.incidents
            if not incident.covered_by
        ]

    def accept(self, incident_id: str) -> list[Alert]:
        """Make the live traffic the baseline, and resolve that incident. Returns the records to publish."""
        self._catch_up()
        for lane in self._lanes.values():
            for incident in [each for each in lane.state.incidents if each.id == incident_id]:
                lane.accept(incident)
                uncover(list(self._lanes.values()), incident_id)
                for surge in incident.surges:
                    self._records += [event.record for event in self.surges.accept(surge)]
        return self._take_records()

    def accept_surge(self, surge_id: str) -> list[Alert]:
        for event in self.surges.accept(surge_id):
            self._follow_surge(event)
        return self._take_records()

    def retire(self) -> list[Alert]:
        """Resolve every incident, and end every surge."""
        self._catch_up()
        for lane in self._lanes.values():
            lane.retire()
        self._records += [event.record for event in self.surges.end_all()]
        return self._take_records()

    def take_counts(self) -> tuple[int, int]:
        """The messages tested, and those skipped as repeats, since the last call."""
        tested = repeated = 0
        for lane in self._lanes.values():
            tested, repeated = tested + lane.tested, repeated + lane.repeated
            lane.tested = lane.repeated = 0
        return tested, repeated

    def take_ended_versions(self) -> list[str]:
        """Those whose traffic has ended since the last call."""
        ended, self._ended_versions = self._ended_versions, []
        return ended

    def drifting_segments(self) -> dict[str, bool]:
        drifting = {segment for lane in self._lanes.values() for segment in lane.scopes.incident_of}
        return {segment: segment in drifting for segment in self.state.heard}

    def _take_records(self) -> list[Alert]:
        records = self._records[:]
        self._records.clear()
        return records

    def _add_lane(self, version: str | None, saved: LaneState) -> Lane:
        lane = self._lanes[version] = Lane(self._monitor, self._settings, saved, self.surges, version)
        lane.move_to = partial(self._move_to, lane)
        lane.incidents.records = self._records
        lane.incidents.is_covered = partial(self._is_covered, lane)
        if version is not None:
            lane.faults.learn_from(self._main.faults)
        self._share_budget()
        return lane

    def _is_covered(self, lane: Lane, incident: Incident) -> bool:
        self._catch_up()
        return cover(incident, lane, self._lanes.values())

    def _share_budget(self) -> None:
        for lane in self._lanes.values():
            lane.share_budget(len(self._lanes))

    def _end_of_piece(self, messages: Messages, start: int) -> int:
        """The next row that has an odd time or another lane, or at which a sweep may have work."""
        state, due = self.state, start + 1
        if not (state.lane_versions.heard or self._main.is_growing):
            quiet_until = min([state.latest, *state.heard.values()]) + DAY_MS
            quiet_until = min(quiet_until, state.versions.quiet_until(state.latest))
            due += int(messages.latest[due:].searchsorted(quiet_until))
        return min(due + -(messages.first + due) % _SWEEP_MESSAGES, messages.next_break(start))

    def _test(self, lane: Lane, profile: str, messages: Messages, rows: range, served: bool) -> None:
        """The surge test goes ahead of the lane, except while an incident's records quote a surge."""
        row = done = rows.start
        while row < rows.stop:
            if row > done and self.state.surges.open and self._is_quoting_surges:
                lane.observe(profile, messages, range(done, done := row), served)
            for event in self.surges.observe(messages.columns, row, messages.first + row):
                if row > done:
                    lane.observe(profile, messages, range(done, done := row), served)
                self._move_to(lane, messages, row)
                self._follow_surge(event)
            if (row := row + 1) < rows.stop:
                row += self.surges.skip(messages.columns, range(row, min(row + _SKIPPED, rows.stop)))
        lane.observe(profile, messages, range(done, row), served)

    @property
    def _is_quoting_surges(self) -> bool:
        return any(incident.surges for lane in self._lanes.values() for incident in lane.state.incidents)

    def _route(self, profile: str, messages: Messages, row: int) -> tuple[Lane, str]:
        """The lane that tests it, and the profile that scored it."""
        state, own = self.state, item_at(messages.columns.profile, row)
        if (version := self._hear_version(messages, row)) is None or not own:
            return self._main, profile
        if version == OTHER:
            return self._main, own
        if (lane := self._lanes.get(version)) is None:
            lane = self._add_lane(version, state.lanes.setdefault(version, LaneState()))
        self._move_on(lane)
        if (sent := state.version_baselines.get(own)) is not lane.state.baselines.get(own):
            lane.baseline(own, sent)
        return lane, own

    @property
    def _has_versions(self) -> bool:
        return bool(self.state.versions.heard or self.state.lane_versions.heard)

    def _hear_version(self, messages: Messages, row: int) -> str | None:
        """Returns the name that it counts under, or None while no message has had a version."""
        state, columns = self.state, messages.columns
        now, given = (messages.first + row, messages.latest.item(row)), item_at(columns.version, row)
        if not self._has_versions:
            if given is None:
                return None
            state.versions.hear("", MAX_VERSIONS, *now)  # for the messages before this one
        has_own = item_at(columns.profile, row)
        versions, limit = (state.lane_versions, MAX_LANES) if has_own else (state.versions, MAX_VERSIONS)
        if version := versions.hear(given or "", limit, *now):
            columns.version[row] = version
        return version

    def _hear(self, messages: Messages, rows: range) -> None:
        """Notes a piece's segments, and the rest of what its first message has had noted."""
        state, columns, part = self.state, messages.columns, slice(rows.start, rows.stop)
        segments, pooled = columns.segment[part], set()
        for segment, last in dict(zip(segments, count(rows.start))).items() if messages.has_segments else ():
            if segment is not None:
                has_room = len(state.heard) - (OTHER in state.heard) < self._settings.max_segments
                if not (has_room or segment in state.heard):
                    pooled.add(segment)
                    segment = OTHER
                state.heard[segment] = max(state.heard.get(segment, 0), messages.latest.item(last))
        if pooled:
            columns.segment[part] = [OTHER if segment in pooled else segment for segment in segments]
        if len(rows) > 1:
            state.behind = 0
            for row in rows[1:] if columns.version or self._has_versions else ():
                self._hear_version(messages, row)

    def _move_to(self, lane: Lane, messages: Messages, row: int) -> None:
        state = self.state
        state.position, state.latest = messages.first + row, messages.latest.item(row)
        self._main.incidents.time = messages.columns.time[row]
        if lane is not self._main:
            self._move_on(lane)

    def _move_on(self, lane: Lane) -> None:
        lane.state.position, lane.state.latest = self.state.position, self.state.latest
        lane.incidents.time = self._main.incidents.time

    def _catch_up(self) -> None:
        """Before a lane gives a record on a message that is not its own."""
        for lane in self._lanes.values():
            self._move_on(lane)

    def _follow_surge(self, event: SurgeEvent) -> None:
        self._catch_up()
        if event.kind == "major":
            alarm_on_surge(event.record, list(self._lanes.values()))
            return
        self._records.append(event.record)
        for lane in self._lanes.values():
            follow_surge(event, lane)

    def _sweep(self) -> None:
        state = self.state
        self._catch_up()
        for segment in [name for name, heard in state.heard.items() if heard < state.latest - DAY_MS]:
            self._forget_segment(segment)
        for lane in self._lanes.values():
            lane.grow_baseline()
        if self._has_versions:
            self._retire_silent_versions()
            self._forget_ended_versions()

    def _retire_silent_versions(self) -> None:
        """No message could resolve their incidents. One that has changed lanes has ended in the old one."""
        state, main, now = self.state, self._main, (self.state.position, self.state.latest)
        ended = state.versions.end_silent(*now)
        for version in ended:
            main.faults.end_version(version)
        if ended:
            for incident in state.incidents[:]:  # surges are followed in all traffic, and so can still end
                if (incident.version in ended or not state.versions.live) and not incident.surges:
                    main.drop(incident, "retired")
        for version in state.lane_versions.end_silent(*now):
            ended.append(version)
            if version in state.lanes:
                self._lanes[version].retire()
        if ended:
            live = state.versions.live + state.lane_versions.live
            self._ended_versions += [version for version in ended if version not in live]
        uncover(list(self._lanes.values()))

    def _forget_ended_versions(self) -> None:
        state = self.state
        state.versions.forget_ended(MAX_KNOWN, state.latest)
        state.lane_versions.forget_ended(MAX_LANES, state.latest)
        for version in state.lanes.keys() - state.lane_versions.heard.keys():
            del self._lanes[version], state.lanes[version]
            self._share_budget()

    def _note_time(self, messages: Messages, row: int) -> None:
        state, time = self.state, messages.columns.time[row]
        if (pause := time - state.latest) > MAX_PAUSE_MS:
            state.heard = {name: heard + pause - MAX_PAUSE_MS for name, heard in state.heard.items()}
        state.behind = state.behind + 1 if pause < -BEHIND_MS else 0
        if state.behind >= _BEHIND_MESSAGES:
            self._turn_back(time)
            messages.follow_time(row, time)

    def _turn_back(self, time: int) -> None:
        """The latest time was a wrong one. Without this, time would stand still until it came true."""
        state = self.state
        state.latest = state.surges.sampler.time = time
        state.behind, state.surges.sampler.skipped = 0, None
        state.heard = {name: min(heard, time) for name, heard in state.heard.items()}
        for lane in self._lanes.values():
            lane.state.rhythm.last_time = None

    def _forget_segment(self, segment: str) -> None:
        for lane in self._lanes.values():
            lane.forget_segment(segment)
        del self.state.heard[segment]

"""Tests the messages of the main profile, or of one version's own, and follows changes of that profile."""

import math
from collections.abc import Callable, Sequence

from layerwatch.detectors.drift.dispersion import STRETCH
from layerwatch.detectors.drift.runs import Runs
from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.columns import item_at
from layerwatch.monitor.records.incident import Reason
from layerwatch.monitor.watcher.classes import classes_at
from layerwatch.monitor.watcher.drift.ageing import ageing_record
from layerwatch.monitor.watcher.drift.answers import LearnedAnswers
from layerwatch.monitor.watcher.drift.fault_incidents import FaultIncidents
from layerwatch.monitor.watcher.drift.flags import Flag
from layerwatch.monitor.watcher.drift.incident import Incident
from layerwatch.monitor.watcher.drift.incidents import OpenIncidents
from layerwatch.monitor.watcher.drift.live import FULL_ROWS, LiveBaseline, LiveMessage
from layerwatch.monitor.watcher.drift.messages import Messages
from layerwatch.monitor.watcher.drift.quiet import QuietRun, Table, table_of
from layerwatch.monitor.watcher.drift.repeats import FewTexts, Repeats
from layerwatch.monitor.watcher.drift.scope import ANSWER_SIGNALS, SEGMENT_BLOCKS, PendingMessage, Scope
from layerwatch.monitor.watcher.drift.scopes import Scopes
from layerwatch.monitor.watcher.drift.state import LaneState, digest_key
from layerwatch.monitor.watcher.surges.tracker import Surges

# Messages. A quiet run costs about as much as a few of them do one by one, and more with each scope.
_LEAST_RUN, _RUN_PER_SCOPE = 4 * STRETCH, STRETCH
_RECENT_FLAGS = 200
_FULL_LANES = 2  # more share the room of this many in the checkpoint
_LEAST_LIVE = 8 * STRETCH  # messages
_SLACK = 1.25  # old live messages are dropped together, at this many times their limit
_BASELINES = 3
_SWITCH_LEAD = 100  # messages in a row that switch the tests back to an earlier profile, or to other answers


class Lane:
    """`version` is None for the main lane. The records that it gives wait in `incidents.records`."""

    def __init__(
        self, monitor: str, settings: DriftSettings, state: LaneState, surges: Surges, version: str | None
    ) -> None:
        self._monitor, self._settings, self.state, self._surges = monitor, settings, state, surges
        self.scopes = Scopes(settings, state)
        self.incidents = OpenIncidents(monitor, settings, state, self.scopes, surges, version)
        self.faults = FaultIncidents(settings, state, self.scopes, self.incidents)
        # Called before anything that reads the position or the time, which lag within a piece.
        self.move_to: Callable[[Messages, int], None] = lambda messages, row: None
        self.tested = self.repeated = 0
        self._reach = 0  # the most messages that the next quiet run is tried on; this changes no result
        self.share_budget(1)
        if state.profile:
            self._switch_to(state.profile)

    def share_budget(self, lanes: int) -> None:
        self._lanes, self._room = lanes, min(1.0, _FULL_LANES / lanes)
        self._live_rows = max(_LEAST_LIVE, round(FULL_ROWS * self._room))
        self._most_live = math.ceil(self._live_rows * _SLACK)
        self.incidents.room = self._room
        self._follow_rhythm()

    def baseline(self, profile: str, sent: Baseline | None = None) -> Baseline | None:
        """The profile's baseline, or the accepted one. A new one that is `sent` switches the tests."""
        state = self.state
        if sent is not None:
            known = state.baselines.pop(profile, None)
            state.baselines[profile] = sent
            if sent != known:
                state.lead = state.returns = 0
                self._switch_to(profile)
            for old in [name for name in state.baselines if name != state.profile][: 1 - _BASELINES]:
                del state.baselines[old]
        return self.scopes.usual if profile and profile == state.profile else state.baselines.get(profile)

    def is_steady(self, profile: str, served: bool) -> bool:
        """Whether such messages cannot switch what is tested. Otherwise `observe` takes one at a time."""
        state = self.state
        if profile != state.profile:
            return profile not in state.baselines
        return (
            not (state.lead or state.other_kind) and served == state.served and state.few_texts.is_so is False
        )

    @property
    def is_growing(self) -> bool:
        """Whether an accepted baseline has yet to get all its rows."""
        accepted = self.scopes.accepted
        return accepted is not None and accepted.rows < FULL_ROWS

    def observe(self, profile: str, messages: Messages, rows: range, served: bool) -> None:
        """Unless it `is_steady`, there is one row, and `state.position` is that row's."""
        state, columns = self.state, messages.columns
        if not self._is_tested(profile):
            return
        texts = columns.hash[rows.start : rows.stop]
        indexes = state.repeats.among(texts, messages.first + rows.start, self._settings.repeat_horizon)
        repeats = set(map(rows.__getitem__, indexes))
        if not state.profile:
            return
        if state.few_texts.is_so is not False and not self._is_rare_repeat(texts[0], bool(repeats)):
            repeats.clear()
        self.tested, self.repeated = self.tested + len(rows) - len(repeats), self.repeated + len(repeats)
        if not (has_answers := self._is_tested_kind(served)):
            messages.drop_answer(rows[0])
        elif columns.labels or columns.value:
            for row in rows:
                classes = classes_at(columns, row, state.baselines[profile].head)
                messages.predictions[row] = classes[0] if classes else None
        has_faults = served and has_answers
        if len(rows) >= _LEAST_RUN and not has_faults:
            self._take(messages, [row for row in rows if row not in repeats] if repeats else rows)
            return
        for row, message in enumerate(messages.live(rows), rows.start):
            if row not in repeats:
                self._enqueue(messages, row, message)
            if has_faults:
                self.move_to(messages, row)
                disagrees = item_at(columns.disagrees, row)
                self.faults.observe(message, columns.hash[row], disagrees, row in repeats, self._caution)

    def accept(self, incident: Incident) -> None:
        """Make the live traffic the baseline, and resolve that incident."""
        state = self.state
        self.faults.accept(incident)
        for segment in incident.holding:
            del self.scopes.incident_of[segment]
        incident.strange = incident.running
        self.incidents.resolve(incident, "accepted")
        if state.profile and incident.signals != ["disagreement"]:
            norms = {} if incident.everywhere else self.scopes.usual.segments
            kept = {name: norm for name, norm in norms.items() if name not in incident.segments}
            state.accepted = LiveBaseline(self.scopes.source, incident.onset[0], kept)
            self._relearn_answers(incident.onset[0])
            self.grow_baseline()
            self.scopes.restart_all()

    def drop(self, incident: Incident, reason: Reason) -> None:
        """Resolve it whatever its tests say."""
        self.faults.forget(incident)
        self.incidents.drop(incident, reason)

    def retire(self) -> None:
        for incident in self.state.incidents[:]:
            self.drop(incident, "retired")

    def forget_segment(self, segment: str) -> None:
        if segment in self.scopes.incident_of:
            self.incidents.release(segment)
        self.scopes.forget(segment)

    def _switch_to(self, profile: str) -> None:
        """Test this profile's messages. Another baseline, or other settings, start new tests."""
        state, settings = self.state, self._settings
        baseline, signals = state.baselines[profile].key(), sorted(settings.extra_signals)
        terms = digest_key(f"({profile!r}, {baseline}, {signals}, {settings.min_ood_share})")
        source = digest_key(f"({profile!r}, {baseline})")
        if self.scopes.source not in ("", source):
            state.live, state.few_texts = [], FewTexts()
            state.learned = LearnedAnswers(state.position)
            self._surges.follow_new_profile()
            self.faults.follow_new_profile()
            for incident in state.incidents:
                incident.new_profile_at = incident.running.tested
        state.profile, self.scopes.source = profile, source
        if terms != state.terms:
            state.terms, state.recent, state.repeats = terms, [], Repeats()
            self.scopes.restart_all()
        self.scopes.resume()

    def grow_baseline(self) -> None:
        """Traffic that is accepted early has few messages to its name, and tests on those would be slow."""
        accepted = self.scopes.accepted
        if accepted is None or not self.is_growing or (accepted.rows and self.scopes.incident_of):
            return
        if accepted.grow(self.scopes.usual, self.scopes.live_since(accepted.start, None)):
            self.scopes.restart_all()

    def _is_rare_repeat(self, text: str, is_repeat: bool) -> bool:
        """A baseline counts each text once, so traffic of few texts needs one that is made from itself."""
        state = self.state
        if state.few_texts.add(text, is_repeat) and not self.scopes.incident_of:
            own = LiveBaseline(self.scopes.source, state.position, {})
            state.accepted = own if state.few_texts.is_so else None
            self._relearn_answers(state.position)
            self.scopes.restart_all()
        return is_repeat and not state.few_texts.is_so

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

    def _is_tested_kind(self, served: bool) -> bool:
        """The same, while only some scorers read production's answers."""
        state = self.state
        state.other_kind = 0 if served == state.served else state.other_kind + 1
        if state.other_kind and (state.other_kind >= _SWITCH_LEAD or not state.live):
            state.served, state.other_kind, state.accepted = served, 0, None
            self.faults.stop()
            self._relearn_answers(state.position)
            self.scopes.restart_all()
        return served == state.served

    def _relearn_answers(self, start: int) -> None:
        self.state.learned, self.state.faults.runs = LearnedAnswers(start), Runs()

    def _take(self, messages: Messages, rows: Sequence[int]) -> None:
        """In quiet runs where there are many, and one by one wherever something happens."""
        done, table = 0, None
        while done < len(rows):
            least = _LEAST_RUN + _RUN_PER_SCOPE * (len(self.scopes.by_segment) - 1)
            stop = done + -self.state.rhythm.waiting % STRETCH  # a run starts with a stretch
            if len(rows) - stop < least or self.scopes.learns or self.is_growing:
                stop = len(rows)
            elif stop == done:
                table = table or table_of(messages, rows)
                stop = min(len(rows), done + max(self._reach, 2 * least))
                if (reached := self._run_quietly(table, done, stop, least)) == stop:
                    self._reach, done = max(self._reach, 2 * (stop - done)), stop
                    continue
                self._reach, done, stop = reached - done, reached, min(reached + least // 2, len(rows))
            for row, message in zip(rows[done:stop], messages.live(rows[done:stop]), strict=True):
                self._enqueue(messages, row, message)
            done = stop

    def _run_quietly(self, table: Table, start: int, stop: int, least: int) -> int:
        """Takes the table's messages from `start` up to one at which something happens. Returns how far."""
        state, messages = self.state, table.messages
        if not STRETCH <= len(state.live) <= self._most_live:
            return start
        run = QuietRun(table, start, self.scopes, state.rhythm, self._caution)
        if (stop := run.test(stop, least // 2, self._settings, self._lanes)) == start:
            return start
        for index, own, block in run.blocks_of_incidents(any(not each.holding for each in state.incidents)):
            self._keep(table, start, start := index + 1)
            self.move_to(messages, table.rows[index])
            scope, incident = own.scope, self.scopes.incident_of.get(own.scope.segment)
            if scope.segment is not None and incident and not incident.counts_all_traffic:
                self.incidents.count_segment(incident, scope, *own.block(block))
            self.incidents.follow_block(scope.segment, own.calms[block])
        self._keep(table, start, stop)
        run.finish(self._room)
        self._follow_rhythm()
        return stop

    def _keep(self, table: Table, start: int, stop: int) -> None:
        """Leaves the live messages and the recent flags as `_enqueue` would, and makes only those."""
        live, most, rows = self.state.live, self._most_live, self._live_rows
        kept = len(live) + stop - start
        if kept > most:
            kept = rows + 1 + (kept - most - 1) % (most - rows)
        live += table.messages.live(table.rows[max(start, stop - kept) : stop])
        del live[:-kept]
        self._keep_flags([table.messages.flag(row) for row in table.flag_rows(start, stop)[-_RECENT_FLAGS:]])

    def _keep_flags(self, flags: list[Flag]) -> None:
        self.state.recent += flags
        del self.state.recent[: -round(_RECENT_FLAGS * self._room)]

    def _enqueue(self, messages: Messages, row: int, latest: LiveMessage) -> None:
        state, scopes, segment = self.state, self.scopes, latest.segment
        if flag := messages.flag(row) if latest.flagged else None:
            self._keep_flags([flag])
        if len(state.live) >= self._most_live:
            self._forget_old_messages()
        state.live.append(latest)
        state.rhythm.waiting += 1
        if state.rhythm.waiting >= STRETCH:
            self.move_to(messages, row)
            self._end_stretch()
        if state.accepted and (accepted := scopes.accepted) and accepted.baseline is None:
            return
        message = PendingMessage(
            latest.score, latest.doubt, latest.prediction, flag, latest.position, latest.time
        )
        if segment not in scopes.incident_of or not scopes.is_excluded(segment):
            (scope := scopes.by_segment[None]).pending.append(message)
            if len(scope.pending) >= self._block or (flag and scope.would_alarm(self._caution)):
                if scope.needs_classes(left_out := scopes.excluded):
                    scope.leave_out(left_out, [m.prediction for m in state.live if m.segment not in left_out])
                self.move_to(messages, row)
                self._test_block(scope)
        if segment is not None:
            (scope := scopes.by_segment.get(segment) or scopes.restart(segment)).pending.append(message)
            if len(scope.pending) >= SEGMENT_BLOCKS * self._block or (
                flag and scope.would_alarm(self._caution)
            ):
                self.move_to(messages, row)
                self._test_block(scope)

    def _forget_old_messages(self) -> None:
        """A baseline that is still growing needs them all."""
        live, rows = self.state.live, FULL_ROWS if self.is_growing else self._live_rows
        if len(live) >= rows * _SLACK:
            del live[:-rows]

    def _end_stretch(self) -> None:
        state = self.state
        state.rhythm.add_time(state.latest)
        in_doubt = self.scopes.learns and any(
            signal in ANSWER_SIGNALS for each in state.incidents for signal in each.signals
        )
        if len(state.live) >= STRETCH:
            scope, is_drifting = self.scopes.by_segment[None], in_doubt or bool(self.scopes.incident_of)
            state.rhythm.add_bursts(state.live[-STRETCH:], scope.norm.scores, scope.doubts, is_drifting)
        if in_doubt:
            state.learned.start = state.position
        else:
            self.scopes.learn_answers()
        self._follow_rhythm()

    def _follow_rhythm(self) -> None:
        rhythm = self.state.rhythm
        self._caution, self._block = rhythm.caution(self._settings, self._lanes), rhythm.block

    def _tell_of_ageing(self) -> None:
        state, usual, time = self.state, self.scopes.usual, self.incidents.time
        rate = state.everything.habits.flag_rate
        if rate is not None and state.ageing.is_due(rate, usual, time):
            id = digest_key(f"({self._monitor!r}, 'ageing', {time}, {state.position})")
            notice = ageing_record(id, self._monitor, state.profile, state.position, time, usual, rate)
            self.incidents.records.append(notice)

    def _test_block(self, scope: Scope) -> None:
        incident = self.scopes.incident_of.get(scope.segment)
        block = scope.pending.copy()
        alarms = scope.test_pending(self._caution, self._room)
        if scope.segment is None and scope.has_ended_period:
            self._tell_of_ageing()
        if self.state.incidents:
            if scope.segment is not None and incident and not incident.counts_all_traffic:
                tested = scope.history[-len(block) :]
                self.incidents.count_segment(incident, scope, tested, [m.flag for m in block])
            self.incidents.follow_block(scope.segment, calm := scope.calm)
            if incident and scope.is_normal(calm):
                self.incidents.release(scope.segment)
        if alarms:
            self.incidents.alarm(scope, alarms)

"""What the profile makes of live messages."""

from layerwatch.monitor.doctor.finding import Finding, Grade, together
from layerwatch.monitor.doctor.messages import commonest, shown
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.scoring import stream_verdicts
from layerwatch.monitor.scorer.failing_texts import FailingTexts
from layerwatch.text import counted

_NEARLY_ALL, _ENOUGH = 0.8, 3  # a share of the texts, and the fewest from which it means something


def check_verdicts(profile: Profile, messages: list[Message], redactor: Redactor) -> Finding:
    judge = FailingTexts(lambda texts: (list(stream_verdicts(profile, texts)), 0), profile.probe, redactor)
    scored, verdicts, rejects, _ = judge(messages, [])
    flagged = sum(verdict.flagged for verdict in verdicts)
    tally = f"{flagged} of {counted(len(verdicts), 'text')} would be flagged."
    amiss = []
    if rejects:
        words = f"{counted(len(rejects), 'message')} would not be scored: {commonest(rejects)}."
        amiss.append(Finding(Grade.WARNING if verdicts else Grade.WRONG, f"{words} Check the model."))
    single = sum(isinstance(message.text, str) for message in messages)
    if single and profile.fit.expects_pairs:
        words = f"The profile was fitted on pairs, but {single} of {len(messages)} texts have no pair."
        amiss.append(Finding(Grade.WARNING, f"{words} Check message.text_pair."))
    if len(verdicts) >= _ENOUGH and flagged >= _NEARLY_ALL * len(verdicts):
        example = shown(next(m for m, v in zip(scored, verdicts, strict=True) if v.flagged), redactor)
        advice = "Unless the traffic has changed, check message.text and that this is the right profile."
        amiss.append(Finding(Grade.WARNING, f"{tally} One is {example}. {advice}"))
    return together(amiss, tally)

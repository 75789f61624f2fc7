"""Whether the profile loads, on which device, and what it makes of live messages."""

from layerwatch.detectors.products import HAS_ONEDNN
from layerwatch.errors import InputError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.fields import check_fields
from layerwatch.monitor.doctor.finding import Finding, combine, from_error, misconfigured, ok, warning
from layerwatch.monitor.doctor.messages import commonest_reason, excerpt
from layerwatch.monitor.encoder.devices import pick_device
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.monitor.scorer.profile_swaps import profile_sources
from layerwatch.monitor.scorer.profiles import Judge, judge_by_version
from layerwatch.text import counted

_SUSPECT_FLAG_RATE = 0.8
_MIN_TEXTS = 3  # for a flag rate to mean anything
_ENOUGH_TO_FAIL = 10  # distinct texts; a monitor that started on such traffic would page at once


def check_model(settings: Settings, messages: list[Message], reads_topic: bool = True) -> dict[str, Finding]:
    """If the device is missing, the profile is tried on the CPU."""
    try:
        device = ok(f"{pick_device(settings.device)} is there.")
    except InputError as error:
        device = misconfigured(f"{error} Change `device`, or give this process that GPU.")
        settings = settings.model_copy(update={"device": "cpu"})
    try:
        sources = profile_sources(settings, reads_topic)
        profiles = {version: source.load() for version, source in sources.items()}
    except Exception as error:
        return {"profile": from_error(error), "device": device}
    loaded = ok(" ".join(_describe(profile, version) for version, profile in profiles.items()))
    findings = {"profile": loaded, "device": device if device.severity else _check_precision(profiles[None])}
    if messages:
        judges = {version: Judge(settings, profile) for version, profile in profiles.items()}
        try:
            judged = judge_by_version(judges, messages, [])
        except Exception as error:
            return findings | {"verdicts": from_error(error)}
        findings["verdicts"] = _check_verdicts(profiles[None], messages, judged, Redactor(settings.redact))
        if judged.messages:
            findings |= check_fields(settings, profiles, judged)
    return findings


def _describe(profile: Profile, version: str | None) -> str:
    name = profile.id if version is None else f"For the version {version}, {profile.id}"
    return (
        f"{name} loads and scores: {profile.fit.detector_name} on {profile.encoder.sources}, "
        f"set to flag {profile.calibration.false_flag_rate * 100:g}% of normal messages."
    )


def _check_precision(profile: Profile) -> Finding:
    device, precision = profile.encoder.device, profile.encoder.precision
    if (device.type, precision) == ("cpu", "bf16") and not HAS_ONEDNN:
        advice = "Give it a GPU, or fit again with --precision fp32 or int8."
        return warning(f"The profile is bf16, which this kind of CPU may run slowly. {advice}")
    return ok(f"{device}, at {precision}.")


def _check_verdicts(profile: Profile, messages: list[Message], judged: Judged, redactor: Redactor) -> Finding:
    scored, verdicts, rejects, _ = judged
    flagged = [message for message, verdict in zip(scored, verdicts, strict=True) if verdict.flagged]
    tally = f"{len(flagged)} of {counted(len(verdicts), 'text')} would be flagged."
    problems = []
    if rejects:
        problem = f"{counted(len(rejects), 'message')} would not be scored: {commonest_reason(rejects)}."
        problems.append((warning if verdicts else misconfigured)(f"{problem} Check the model."))
    single = sum(isinstance(message.text, str) for message in messages)
    if single and profile.fit.expects_pairs:
        problem = f"The profile was fitted on pairs, but {single} of {len(messages)} texts have no pair."
        finding = misconfigured if single == len(messages) >= _ENOUGH_TO_FAIL else warning
        problems.append(finding(f"{problem} Check message.text_pair."))
    if len(verdicts) >= _MIN_TEXTS and len(flagged) >= _SUSPECT_FLAG_RATE * len(verdicts):
        advice = "Unless the traffic has changed, check message.text and that this is the right profile."
        finding = misconfigured if len({message.text for message in flagged}) >= _ENOUGH_TO_FAIL else warning
        problems.append(finding(f"{tally} One is {excerpt(flagged[0], redactor)}. {advice}"))
    return combine(problems, tally)

"""Whether the profile loads and scores, and on what."""

from layerwatch.errors import InputError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.finding import Finding, Grade, of_error
from layerwatch.monitor.encoder.devices import pick_device
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.scorer.profile_swaps import ProfileSource


def check_model(settings: Settings) -> tuple[Profile | None, dict[str, Finding]]:
    """Without its device, the profile is tried on the CPU."""
    try:
        device = Finding(Grade.OK, f"{pick_device(settings.device)} is there.")
    except InputError as error:
        device = Finding(Grade.WRONG, f"{error} Change `device`, or give this process that GPU.")
        settings = settings.model_copy(update={"device": "cpu"})
    try:
        profile = ProfileSource(settings).load()
    except Exception as error:
        return None, {"profile": of_error(error), "device": device}
    loaded = Finding(
        Grade.OK,
        f"{profile.id} loads and scores: {profile.fit.detector_name} on {profile.encoder.source}, "
        f"set to flag {profile.calibration.false_flag_rate * 100:g}% of normal messages.",
    )
    return profile, {"profile": loaded, "device": device if device.grade else _precision(profile)}


def _precision(profile: Profile) -> Finding:
    device, precision = profile.encoder.device, profile.encoder.precision
    if (device.type, precision) == ("cpu", "bf16"):
        advice = "Give it a GPU, or fit again with --precision fp32 or int8."
        return Finding(Grade.WARNING, f"The profile is bf16, which many CPUs run slowly. {advice}")
    return Finding(Grade.OK, f"{device}, at {precision}.")

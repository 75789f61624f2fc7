"""Flags the messages that a text classifier was not built for.

>>> import layerwatch
>>> profile = layerwatch.fit(model, training_texts, calibration=unseen_texts)  # doctest: +SKIP
>>> flags = [verdict.flagged for verdict in layerwatch.score(profile, texts)]  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from layerwatch.errors import InputError

if TYPE_CHECKING:
    from layerwatch.evaluation.quality import evaluate
    from layerwatch.monitor.encoder.encoder import Encoder
    from layerwatch.monitor.fitting.feedback import Feedback
    from layerwatch.monitor.fitting.fit import calibrate, fit
    from layerwatch.monitor.profile.profile import Profile
    from layerwatch.monitor.profile.scoring import score
    from layerwatch.monitor.profile.verdict import Verdict
    from layerwatch.serving.attachment import attach

__all__ = [
    "Encoder",
    "Feedback",
    "InputError",
    "Profile",
    "Verdict",
    "attach",
    "calibrate",
    "evaluate",
    "fit",
    "score",
]

# Imported on first use, so that `layerwatch --help` and a watcher do not wait for torch.
_HOMES = {
    "Encoder": "monitor.encoder.encoder",
    "Feedback": "monitor.fitting.feedback",
    "Profile": "monitor.profile.profile",
    "Verdict": "monitor.profile.verdict",
    "calibrate": "monitor.fitting.fit",
    "fit": "monitor.fitting.fit",
    "score": "monitor.profile.scoring",
    "attach": "serving.attachment",
    "evaluate": "evaluation.quality",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'layerwatch' has no attribute {name!r}")
    return getattr(import_module(f"layerwatch.{_HOMES[name]}"), name)

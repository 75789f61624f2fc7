"""One watched call of a live model."""

from collections.abc import Sequence

import torch

from layerwatch.detectors.base import Features
from layerwatch.errors import InputError
from layerwatch.monitor.profile import Profile
from layerwatch.monitor.verdict import Verdict
from layerwatch.text import Text


class Watch:
    """Its texts are judged when `verdicts` is first read, or else later, together with other calls'."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.time = 0  # ms, at the end of its block
        self.texts: Sequence[Text] = ()
        self.segments: Sequence[str | None] = ()
        self.problem: str | None = "the `with` block has not ended"
        self.result: Features | list[Verdict] = []

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each text, in order."""
        if self.problem:
            raise InputError(f"There are no verdicts, because {self.problem}.")
        judge_together(self._profile, [self])
        assert isinstance(self.result, list)
        return self.result


def judge_together(profile: Profile, watches: Sequence[Watch]) -> None:
    """Much cheaper than one by one, since the detector's matrices are read once."""
    waiting = [(watch, result) for watch in watches if isinstance(result := watch.result, Features)]
    if not waiting:
        return
    with torch.autocast(profile.encoder.device.type, enabled=False):
        verdicts = iter(profile.judge(Features.join(features for _, features in waiting)))
    for watch, features in waiting:
        watch.result = [next(verdicts) for _ in range(len(features))]

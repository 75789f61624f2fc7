"""Where a job's profile and its models are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from layerwatch.monitor.heads import AnyHead
from layerwatch.monitor.heads.stored import to_head
from layerwatch.monitor.profile.folder import read_folder, read_manifest

if TYPE_CHECKING:
    from layerwatch.monitor.profile.calibration import Calibration
    from layerwatch.monitor.profile.profile import Profile


class StoredProfile(NamedTuple):
    id: str
    calibration: "Calibration"
    head: AnyHead


@dataclass(frozen=True)
class ProfilePlace:
    """What `Profile.load` needs."""

    folder: Path
    model: str | None
    members: Sequence[str]
    companion: str | None
    device: str

    @property
    def id(self) -> str:
        """That of the profile which is there now."""
        return read_manifest(self.folder)["id"]

    def load(self) -> "Profile":
        from layerwatch.monitor.profile.profile import Profile  # which imports torch

        return Profile.load(
            self.folder, model=self.model, members=self.members, companion=self.companion, device=self.device
        )

    def without_model(self) -> "StoredProfile | Profile":
        """But for an old profile, which leaves it to the model to say what its head is."""
        from layerwatch.monitor.profile.parts import to_calibration  # which imports torch

        manifest, parts = read_folder(self.folder)
        if (head := to_head(manifest.get("head"))) is None:
            return self.load()
        calibration = to_calibration(manifest, parts, head.adapted([]))
        return StoredProfile(manifest["id"], calibration, calibration.usual.head or head.adapted([]))

    def absolute(self) -> "ProfilePlace":
        """For a worker, which runs in another folder. A hub's name stays as it is."""

        def whole(name: str) -> str:
            return str(Path(name).absolute()) if Path(name).exists() else name

        model, companion = (name and whole(name) for name in (self.model, self.companion))
        return ProfilePlace(
            self.folder.absolute(), model, [*map(whole, self.members)], companion, self.device
        )

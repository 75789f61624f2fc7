"""The profile that the config names: loads it, and notices when another takes its place."""

import logging
import os
import time
from contextlib import suppress
from threading import Event

from layerwatch.errors import InputError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.profile.folder import MANIFEST, read_manifest
from layerwatch.monitor.profile.profile import Profile

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0


class ProfileSource:
    """Setting `reload` asks for a new load even if the folder has not changed."""

    def __init__(self, settings: Settings, reload: Event | None = None) -> None:
        self._settings = settings
        self._reload = reload or Event()
        self._seen = self._tried = self._listing()
        self._serving: object = None  # the manifest
        self._next_look = 0.0

    def load(self) -> Profile:
        """Raises InputError for a profile that cannot serve."""
        settings = self._settings
        self._tried = self._listing()  # before the load, so that a change during it is noticed
        manifest = read_manifest(settings.profile)
        profile = Profile.load(
            settings.profile,
            model=settings.model,
            members=settings.members,
            device=settings.device,
            token_budget=settings.batch.token_budget,
        )
        profile.probe()
        self._serving, encoder = manifest, profile.encoder
        log.info("Profile %s: %s, %s on %s.", profile.id, encoder.source, encoder.precision, encoder.device)
        return profile

    def due(self) -> bool:
        """Whether to load again. A folder must first hold still between two looks, as a copy takes time."""
        if self._reload.is_set():
            self._reload.clear()
            return True
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        before, self._seen = self._seen, self._listing()
        if self._seen != before or self._seen == self._tried:
            return False
        self._tried = self._seen
        with suppress(InputError):
            if read_manifest(self._settings.profile) == self._serving:
                self._warn_of_nested()
                return False
        return True

    def _warn_of_nested(self) -> None:
        """`cp -r new old` and `mv new old` both put the new folder inside the old one."""
        folder = self._settings.profile
        with suppress(OSError):
            for manifest in folder.glob(f"[!.]*/{MANIFEST}"):
                log.warning("%s is not served: it must replace %s, not lie in it.", manifest.parent, folder)

    def _listing(self) -> set[tuple[str, int, int, int]]:
        try:
            with os.scandir(self._settings.profile) as entries:
                stats = {entry.name: entry.stat() for entry in entries}
        except OSError:
            return set()
        return {(name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

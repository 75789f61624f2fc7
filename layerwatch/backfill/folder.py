"""The folder that `score --out` writes.

    part-0000000.parquet ...   the finished parts, which appear whole and in order
    _layerwatch.json           the manifest
    _temporary/                the parts that are still to be scored, and the file that is being written
    _SUCCESS                   there once all are finished

pandas and Spark pass over names that start with _, and none of those ends in .parquet, for DuckDB's sake.
"""

import base64
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet

from layerwatch.backfill.inputs import MANIFEST
from layerwatch.errors import InputError, ServiceError

FORMAT = 1
_LOCK, _TEMPORARY, _SUCCESS = "_layerwatch.lock", "_temporary", "_SUCCESS"


class StoredInput(msgspec.Struct):
    path: str  # absolute, with no links
    sha256: str


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    profile: str  # its id
    options: dict[str, Any]  # those that change how the inputs are read
    inputs: list[StoredInput] = []
    parts: list[int] = []  # how many rows each has
    served: bool = False  # the verdicts have production's answers
    kept: str = ""  # the kept columns' Arrow schema, in base64

    @property
    def kept_schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.kept)))

    def keep(self, schema: pa.Schema) -> None:
        self.kept = base64.b64encode(schema.serialize()).decode()

    def other_option(self, options: dict[str, Any]) -> str | None:
        """The first that the job has otherwise, as in "with --text-column body"."""
        for name, value in options.items():
            if (stored := self.options.get(name)) != value:
                return f"with {name} {stored}".removesuffix(" True") if stored else f"without {name}"
        return None


class _Versioned(msgspec.Struct):
    format: int


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def part(self, number: int) -> Path:
        return self.path / f"part-{number:07d}.parquet"

    def unscored(self, number: int) -> Path:
        return self.path / _TEMPORARY / f"{number:07d}.arrow"

    def read_manifest(self) -> Manifest | None:
        try:
            stored = (self.path / MANIFEST).read_bytes()
            if (version := msgspec.json.decode(stored, type=_Versioned).format) != FORMAT:
                raise InputError(
                    f"{self.path} has format {version}, and this layerwatch reads format {FORMAT}. "
                    "Upgrade layerwatch."
                )
            return msgspec.json.decode(stored, type=Manifest)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            raise self._damaged(f"{MANIFEST} cannot be read ({error})") from error

    def count_finished(self, manifest: Manifest) -> int:
        """How many parts are. Raises unless each of the others is still waiting to be scored."""
        count = len(manifest.parts)
        finished = next((number for number in range(count) if not self.part(number).exists()), count)
        for number in range(finished, count):
            if not (self.unscored(number).exists() or self.part(number).exists()):
                raise self._damaged(f"{self.part(number).name} is missing")
        return finished

    def read_part(self, number: int, columns: list[str]) -> pa.Table:
        with self._reading(self.part(number)) as stream:
            return pa.parquet.ParquetFile(stream, page_checksum_verification=True).read(
                columns, use_threads=False
            )

    def read_unscored(self, number: int) -> pa.Table:
        with self._reading(self.unscored(number)) as stream:
            return pa.ipc.open_stream(stream).read_all()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder if need be. The system frees the lock however its holder ends."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                self._check_ours()
                fcntl.flock(stack.enter_context((self.path / _LOCK).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another `layerwatch score` is writing to {self.path}.") from None
            except OSError as error:
                raise InputError(f"Cannot write to the folder {self.path}: {error.strerror}.") from error
            yield

    def _check_ours(self) -> None:
        names = {path.name for path in self.path.iterdir()} - {"lost+found"}
        if MANIFEST not in names and (others := names - {_LOCK, _TEMPORARY} if _LOCK in names else names):
            raise InputError(
                f"{self.path} holds {min(others)!r}, and is not from `layerwatch score`. "
                "Name a new or empty folder with --out."
            )

    def clear(self) -> None:
        """Forgets a job that has scored no row. The manifest goes last, as it shows the rest to be ours."""
        for path in (self.path / _SUCCESS, self.part(0), self.path / MANIFEST):
            path.unlink(missing_ok=True)
        self._remove_temporary()

    def write_manifest(self, manifest: Manifest) -> None:
        (self.path / _SUCCESS).unlink(missing_ok=True)
        with self._writing(self.path / MANIFEST) as file:
            file.write(msgspec.json.format(msgspec.json.encode(manifest), indent=1))

    def write_unscored(self, number: int, part: pa.Table) -> None:
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with self._writing(self.unscored(number)) as file:  # noqa: SIM117
            with pa.ipc.new_stream(file, part.schema, options=options) as writer:
                writer.write_table(part)

    def write_part(self, number: int, part: pa.Table) -> None:
        with self._writing(self.part(number)) as file:
            pa.parquet.write_table(part, file, compression="zstd", write_page_checksum=True)
        self.unscored(number).unlink()

    def finish(self) -> None:
        with self._writing(self.path / _SUCCESS):
            pass
        self._remove_temporary()

    def _remove_temporary(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path / _TEMPORARY)

    @contextmanager
    def _writing(self, path: Path) -> Iterator[IO[bytes]]:
        """The file appears whole or not at all, even after a power cut."""
        draft = self.path / _TEMPORARY / "draft"
        try:
            draft.parent.mkdir(exist_ok=True)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            _sync(path.parent)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise ServiceError(
                f"Cannot write to {self.path}: {error.strerror or error}. The finished parts are safe. "
                "When that is mended, the same command resumes."
            ) from error

    @contextmanager
    def _reading(self, path: Path) -> Iterator[IO[bytes]]:
        try:
            with path.open("rb") as stream:
                yield stream
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(f"{path.name} cannot be read ({error})") from error

    def _damaged(self, how: str) -> InputError:
        return InputError(f"{self.path} is damaged: {how}. Restore it, or score into a new folder.")


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Inputs for `score --out`, and what it wrote."""

import json

import pyarrow.parquet

from tests.support.models import FILMS, STRANGE


def traffic(count, start=0):
    """Distinct texts, of which a stretch is strange and a few are blank."""

    def text(n):
        usual = STRANGE[n % len(STRANGE)] if 1200 < n < 1500 and n % 2 else FILMS[n % len(FILMS)][:60]
        return "" if n % 1000 == 7 else f"{usual} {FILMS[n // len(FILMS)].split()[0]}"

    return [{"id": n, "text": text(n)} for n in range(start, start + count)]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read(folder):
    return pyarrow.parquet.read_table(folder).to_pylist()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def leave_after(monkeypatch, parts):
    """The job is interrupted once it has written so many, before it has tidied up after the last."""
    from layerwatch.backfill.folder import Folder

    write_part = Folder.write_part

    def interrupted(folder, number, part):
        unscored = folder.unscored(number).read_bytes()
        write_part(folder, number, part)
        if number + 1 == parts:
            folder.unscored(number).write_bytes(unscored)
            (folder.path / "_temporary" / "draft").write_bytes(b"PAR1 half of a part")
            raise KeyboardInterrupt

    monkeypatch.setattr(Folder, "write_part", interrupted)

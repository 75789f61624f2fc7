"""Review stores of each format. tests/monitor/records/test_formats.py has format 1's items."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from layerwatch import InputError
from layerwatch.review.alerts import card
from layerwatch.review.export import selected
from layerwatch.review.notes import notes
from layerwatch.review.overview import overview
from layerwatch.review.queue import Selection
from layerwatch.review.store import FORMAT, Store
from tests.support.paths import FIXTURES
from tests.support.reviews import fill, record, surge, tell, topics_in


def copy_of(number, folder):
    return Path(shutil.copy(FIXTURES / f"review-{number}" / "review.db", folder / "old.db"))


def layout(path):
    with closing(sqlite3.connect(path)) as database:
        columns = """SELECT s.name, c.name, c.type FROM sqlite_master AS s
            LEFT JOIN pragma_table_info(s.name) AS c ORDER BY s.name, cid"""
        return database.execute("PRAGMA user_version").fetchone()[0], database.execute(columns).fetchall()


def test_format_1_becomes_like_a_new_store_though_several_open_it_at_once(store, tmp_path):
    path = copy_of(1, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Store(path).close(), range(4)))
    assert layout(path) == layout(store.path)
    assert layout(path)[0] == FORMAT
    with closing(Store(path)) as old:
        tell(old, surge("Sing to me", "new"))
        assert [(i["text"], i["decision"]) for i in selected(old, Selection(surge="s1"))] == [
            ("Sing to me", "new_class"),
            ("new", None),
        ]


@pytest.mark.parametrize("number", [1, 2, 3])
def test_old_items_are_found_by_todays_searches_and_filters(tmp_path, number):
    with closing(sqlite3.connect(path := copy_of(number, tmp_path))) as database, database:
        (key,) = database.execute("SELECT min(key) FROM items").fetchone()
        database.execute("UPDATE texts SET folded = ? WHERE rowid = ?", ("İzmir’de ещё".casefold(), key))
        database.execute("UPDATE items SET segment = 'tr' WHERE key = ?", [key])
        (count,) = database.execute("SELECT count(*) FROM items").fetchone()
    with closing(Store(path)) as old:
        for selection in (Selection(search="izmir'de еще"), Selection(segments=["tr"])):
            assert [item["key"] for item in selected(old, selection)] == [key]
        assert len(list(selected(old, Selection(since=0)))) == count


def twin(flag):
    """Another text of the same words. Most old flags have no embedding, and so need all of them alike."""
    return f"{flag['text']} {flag['text_pair'] or flag['text']}"


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_every_old_flag_can_join_a_topic(tmp_path, number):
    with closing(Store(copy_of(number, tmp_path))) as old:
        with old.writing() as database:
            database.execute("UPDATE items SET decision = NULL")
        flags = list(selected(old, Selection(kind="flags")))
        fill(old, [record(twin(flag), embedding=flag["embedding"]) for flag in flags])
        grouped = {item["key"] for topic in topics_in(old) for item in topic["items"]}
    assert grouped > {flag["key"] for flag in flags} != set()


def test_a_migration_that_fails_changes_nothing(tmp_path):
    with closing(sqlite3.connect(path := copy_of(1, tmp_path))) as database:
        database.execute("CREATE TABLE ageing_notices (mine)")
    before = layout(path)
    with pytest.raises(InputError, match=r"Cannot upgrade.*already exists"):
        Store(path)
    assert layout(path) == before


def test_a_read_only_store_of_format_1_can_still_be_exported(tmp_path, monkeypatch):
    connect = Store._connect

    def read_only(store):
        (database := connect(store)).execute("PRAGMA query_only = ON")
        return database

    monkeypatch.setattr(Store, "_connect", read_only)
    with closing(Store(path := copy_of(1, tmp_path))) as old:
        assert len(list(selected(old, Selection()))) == 4
    with pytest.raises(InputError, match=r"Cannot upgrade.*readonly"):
        Store(path, create=True)


@pytest.mark.parametrize("number", [2, 3, 4])
def test_a_later_store_opens_whole(store, tmp_path, number):
    saved = json.loads((FIXTURES / "review-2" / "items.json").read_bytes())  # all hold these
    with closing(Store(copy_of(number, tmp_path))) as old:
        assert layout(old.path) == layout(store.path)
        fill(old, [record("My parcel is late")])  # a redelivery
        assert [item["text"] for item in selected(old, Selection(search="NO parc"))] == ["Still no parcel"]
        items = list(selected(old, Selection(surge="s1")))
        with old.reading() as database:
            shown = overview(database, 1)
    assert [{key: item[key] for key in was} for item, was in zip(items, saved, strict=True)] == saved
    assert [(each["keywords"], each["items"]) for each in shown["surges"]] == [(["parcel", "late"], 2)]
    assert (shown["ageing"]["rate_after"], shown["newest"]["expected"]) == (0.09, 0.3)
    assert [(each["reason"], each["acknowledged"]) for each in shown["incidents"]] == [("recovered", True)]
    assert [each["offsets"] for each in shown["losses"]] == ([] if number == 2 else [40])


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_migration_keeps_every_row(tmp_path, number):
    kept = ["items", "records", "actions", "changes", "seen", "over_budget", "incidents", "positions"]
    with closing(sqlite3.connect(path := copy_of(number, tmp_path))) as database:
        before = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in kept}
        columns = {table: [c[1] for c in database.execute(f"PRAGMA table_info({table})")] for table in kept}
        windows = database.execute("SELECT min(start), max(end), sum(scored), sum(flagged) FROM windows")
        sums = windows.fetchone()
    with closing(Store(path)) as old, old.reading() as database:
        for table, rows in before.items():
            after = database.execute(f"SELECT {', '.join(columns[table])} FROM {table}")
            assert list(map(tuple, after)) == rows
        total = overview(database, 1, since=0)["total"]
    assert tuple(total[name] for name in ("start", "end", "scored", "flagged")) == sums


def test_format_4_keeps_its_notes_labels_and_versions(tmp_path):
    with closing(Store(copy_of(4, tmp_path))) as old, old.reading() as database:
        (item,) = selected(old, Selection(kind="random", segments=["tr"], model_version="v2"))
        (note,) = notes(database, card(database, "incidents", "5b3b4d5aca2ebc25"))
        (unsent,) = database.execute("SELECT count(*) FROM outbox").fetchone()
    assert (item["text"], item["label"], unsent) == ("Two labels", ["a", "b"], 1)
    assert (note["author"], note["text"], note["outcome"]) == ("ann", "A new campaign", "done")


def test_only_its_owner_can_read_a_new_store(store):
    fill(store, ["a secret"])
    modes = {path.name: path.stat().st_mode & 0o777 for path in store.path.parent.iterdir()}
    assert modes == dict.fromkeys(["review.db", "review.db-wal", "review.db-shm"], 0o600)

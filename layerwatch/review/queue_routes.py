"""The routes of the queue: items, topics, groups and decisions."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi import Path as InPath
from pydantic import BaseModel, ConfigDict, Field, StrictFloat
from starlette.exceptions import HTTPException
from starlette.responses import Response

from layerwatch.review import decisions, labels, queue
from layerwatch.review.claims import Claims
from layerwatch.review.listed import Listed
from layerwatch.review.responses import json_response, signed_in
from layerwatch.review.store import Store
from layerwatch.review.topics import topics
from layerwatch.times import now

_LARGEST = 2**53
_Number = Annotated[int, Field(ge=0, le=_LARGEST)]
_Time = Annotated[int | None, Query(ge=0, le=_LARGEST)]
_Key = Annotated[int, InPath(ge=0, le=_LARGEST)]
_Id = Annotated[str, Field(pattern=r"^[!-~]{1,100}$")]


class _Seen(BaseModel):
    key: _Number
    version: _Number


class _Deciding(BaseModel):
    model_config = ConfigDict(extra="forbid")

    items: list[_Seen] = Field(min_length=1, max_length=queue.MAX_ITEMS)
    decision: queue.Decision | None
    label: str | list[str] | StrictFloat | None = None
    reviewer: str | None = None
    idempotency_key: _Id | None = None


class _Undoing(BaseModel):
    action: _Number
    idempotency_key: _Id | None = None


class _Claiming(BaseModel):
    page: _Id
    reviewer: str | None = None
    entries: list[list[_Seen]]  # of items and groups, in the order that the page would take them
    saving: list[_Number] = []  # the keys of its decisions and undos that have no answer yet


def _selection(
    state: queue.State = "all",
    kind: queue.Kinds = "all",
    search: Annotated[str, Query(max_length=200)] = "",
    prediction: str | None = None,
    surge: str | None = None,
    segment: Annotated[list[str] | None, Query()] = None,
    model_version: str | None = None,
    since: _Time = None,
    until: _Time = None,
) -> queue.Selection:
    return queue.Selection(state, kind, search, prediction, surge, segment or (), model_version, since, until)


_Selection = Annotated[queue.Selection, Depends(_selection)]


def queue_routes(
    store: Store, listed: Listed, profile: Path, explain: Callable[..., dict[str, Any]]
) -> APIRouter:
    routes, claims = APIRouter(), Claims()

    def one(key: int) -> queue.Item:
        with store.reading() as database:
            for item in queue.whole(database, [key]):
                return item | {"segments": queue.segments(database, key)}
        raise HTTPException(404, "This item has expired.")

    def answer(outcome: decisions.Outcome) -> Response:
        with store.reading() as database:
            changed, refused = (queue.brief(database, keys) for keys in (outcome.changed, outcome.refused))
        body = {"action": outcome.action, "changed": changed, "refused": refused}
        return json_response(
            body | {"gone": len(outcome.refused) - len(refused)}, 200 if outcome.changed else 409
        )

    @routes.get("/api/items")
    def get_items(
        selection: _Selection,
        order: queue.Order = "strangest",
        limit: Annotated[int, Query(ge=0)] = 50,
        offset: Annotated[int, Query(ge=0, le=_LARGEST)] = 0,
        after: str | None = None,
        brief: bool = False,
    ) -> Response:
        with listed.reading() as database:
            keys, paging = queue.paged(database, selection, order, min(limit, queue.MAX_ITEMS), offset, after)
            items = queue.brief(database, keys) if brief else list(queue.whole(database, keys))
        return json_response({"items": items} | paging)

    @routes.get("/api/items/{key}")
    def get_item(key: _Key) -> Response:
        return json_response(one(key))

    @routes.get("/api/items/{key}/words")
    def get_words(key: _Key) -> Response:
        item = one(key)
        text = (item["text"], item["text_pair"]) if item.get("text_pair") else item["text"]
        return json_response(explain(text, item["model_version"]))

    @routes.get("/api/topics")
    def get_topics(selection: _Selection) -> Response:
        with listed.reading() as database:
            return json_response({"topics": topics(database, selection)})

    @routes.get("/api/groups")
    def get_groups(selection: _Selection, after: str | None = None) -> Response:
        with listed.reading() as database:
            return json_response(queue.groups(database, selection, after))

    @routes.get("/api/names")
    def get_names() -> Response:
        with store.reading() as database:
            names, choices = queue.names(database), labels.choices(profile, database)
        names["labels"] = list(dict.fromkeys(choices["names"] + names["labels"]))
        return json_response({**names, "pick": choices["pick"]})

    @routes.post("/api/claims")
    def post_claims(asked: _Claiming, request: Request) -> Response:
        seen = {item.key: item.version for entry in asked.entries for item in entry}
        with store.reading() as database:
            versions = queue.versions(database, list(seen))
            changed = queue.brief(database, [key for key in versions if versions[key] != seen[key]])
        wanted = [[i.key for i in entry if versions.get(i.key) == i.version] for entry in asked.entries]
        reviewer = labels.tidy_name("reviewer's name", signed_in(request) or asked.reviewer)
        taken = claims.renew(asked.page, reviewer, list(filter(None, wanted)), asked.saving)
        return json_response(
            {
                "taken": [{"key": key, "reviewer": name} for key, name in taken.items()],
                "changed": changed,
                "gone": list(seen.keys() - versions.keys()),
            }
        )

    @routes.post("/api/decisions")
    def post_decision(asked: _Deciding, request: Request) -> Response:
        versions, label = {item.key: item.version for item in asked.items}, asked.label
        reviewer = signed_in(request) or asked.reviewer
        with store.writing() as database:
            if asked.decision == "normal" and label is not None:
                label = labels.fitted(label, labels.choices(profile, database)["pick"])
            outcome = decisions.decide(
                database, versions, asked.decision, now(), label, reviewer, asked.idempotency_key
            )
        return answer(outcome)

    @routes.post("/api/undo")
    def post_undo(asked: _Undoing) -> Response:
        with store.writing() as database:
            outcome = decisions.undo(database, asked.action, asked.idempotency_key)
        return answer(outcome)

    return routes

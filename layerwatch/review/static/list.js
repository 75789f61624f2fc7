// The queue's list. It draws only the rows near the screen, so it may be of any length.

import { chips } from "./detail.js";
import { byId, empty, h, patch } from "./dom.js";
import * as filters from "./filters.js";
import * as format from "./format.js";
import { claim, extend, load } from "./queue_loading.js";
import { cursorRow, isUndoing, queue, rows, withText } from "./queue_state.js";
import { answerOf, chanceWords, groupTitle, labelWords, peopleWords } from "./queue_words.js";
import { update } from "./state.js";

const ROW_PX = 62; // as in queue.css
const MARGIN = 15; // rows beyond each edge of the screen
const AHEAD = 30; // so many rows from the end, the next page is fetched

const list = byId("list");
let scrolledTo = null;

function select(row) {
  if (!row || queue.loading || isUndoing()) return;
  update(() => Object.assign(queue, { cursor: row.id, unreadUntil: 0, hasty: null }));
  claim();
}

export function move(step) {
  const all = rows();
  select(all[all.indexOf(cursorRow(all)) + step]);
}

export function toggleGroup() {
  const row = cursorRow();
  const id = row?.keywords ? row.id : row?.group;
  if (!id) return;
  update(() => {
    queue.cursor = id;
    if (!queue.expanded.delete(id)) queue.expanded.add(id);
  });
}

function rowView(row) {
  const isCursor = row.id === queue.cursor;
  const attributes = { key: row.id, role: "option", "aria-selected": String(isCursor), id: isCursor && "cursor", click: (event) => event.detail > 1 || select(row) };
  const [item] = row.items;
  const holder = queue.taken.get(item?.key);
  const taken = holder && h("span.chip.taken", `With ${holder}`);
  if (row.keywords) {
    const isOpen = queue.expanded.has(row.id);
    const { topic } = row;
    const size = h("span.score", { title: format.counted(row.items.length, "item") }, format.number(row.items.length));
    const reach = topic && !topic.noise && h("span.muted", peopleWords(topic), chanceWords(topic) && ` · ${chanceWords(topic)} likely OOD`);
    return h(topic?.noise ? "li.row.group.noise" : "li.row.group", attributes, size,
      h("div", h("div.title", h("strong.text", groupTitle(row)), reach),
        h("span.meta", taken, h("span.text.muted", { dir: "auto" }, withText(row)[0]?.snippet ?? format.counted(row.items.length, "more item")))),
      h("button.fold", { tabindex: -1, "aria-label": isOpen ? "Fold" : "Expand", click: () => (select(row), toggleGroup()) }, isOpen ? "▾" : "▸"));
  }
  const facts = [labelWords(answerOf(item)), format.time(item.last_seen)].filter(Boolean).join(" · ");
  return h(row.group ? "li.row.member" : "li.row", attributes, h("span.score", { title: "Score: higher is stranger" }, format.score(item.score)),
    h("div", h("span.text", { dir: "auto" }, item.snippet), h("span.meta", h("span.text.muted", facts), chips(item), taken)));
}

function nothing() {
  if (queue.loading || queue.next) return empty("Loading…");
  if (queue.error) return empty("The queue cannot be loaded", queue.error.message, " ", h("button.link", { click: load }, "Try again"));
  if (filters.areNarrow()) return empty("No item matches", h("button.link", { click: filters.clear }, "Clear the search and filters"));
  return empty("Nothing to review", "Flagged messages appear here as they arrive.");
}

function heading(all) {
  const listed = all.reduce((sum, row) => sum + (row.group ? 0 : row.items.length), 0);
  const unfetched = queue.next ? Math.max(0, queue.total - queue.entries.reduce((sum, entry) => sum + entry.keys.length, 0)) : 0;
  const groups = format.counted(all.filter((row) => row.keywords).length, "group");
  const topics = all.filter((row) => row.topic && !row.topic.noise).length;
  if (topics) return `${format.counted(listed + unfetched, "item")}, ${format.counted(topics, "topic")}`;
  const among = unfetched ? ` among the ${format.number(listed)} strangest` : "";
  return format.counted(listed + unfetched, "item") + (queue.filters.order === "groups" && listed ? `, ${groups}${among}` : "");
}

/** The padding stands in for the rows that are not drawn. */
export function drawList(all) {
  const scroller = list.parentElement;
  const index = all.indexOf(cursorRow(all));
  let top = Math.min(scroller.scrollTop, Math.max(0, all.length * ROW_PX - scroller.clientHeight));
  const place = `${queue.cursor} ${scroller.clientHeight}`;
  const hasMoved = index >= 0 && place !== scrolledTo;
  if (hasMoved) {
    const room = Math.min(ROW_PX, Math.max(0, scroller.clientHeight - ROW_PX) / 2);
    top = Math.max(Math.min(top, index * ROW_PX - room), (index + 1) * ROW_PX + room - scroller.clientHeight, 0);
  }
  scrolledTo = place;
  const start = Math.max(0, Math.floor(top / ROW_PX) - MARGIN);
  const end = Math.min(all.length, Math.ceil((top + scroller.clientHeight) / ROW_PX) + MARGIN);
  patch(list, all.length ? all.slice(start, end).map(rowView) : h("li.none", nothing()));
  list.style.paddingBlock = `${start * ROW_PX}px ${(all.length - end) * ROW_PX}px`;
  if (hasMoved) scroller.scrollTop = top;
  list.ariaBusy = String(Boolean(queue.loading) || isUndoing());
  patch(byId("total"), !queue.error && (all.length > 0 || !queue.loading) && heading(all));
  byId("fresh").hidden = !(all.length && queue.status?.newest_key > queue.loadedAt?.newest_key);
  if (all.length - end < AHEAD - MARGIN) extend();
}

list.parentElement.addEventListener("scroll", () => update());
addEventListener("resize", () => update());

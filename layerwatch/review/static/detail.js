// The right-hand pane: one item, or the members of a group.

import { get } from "./api.js";
import { layerChart } from "./charts.js";
import { byId, empty, h, patch } from "./dom.js";
import * as format from "./format.js";
import { load } from "./queue_loading.js";
import { covered, current, isAsSeen, isTicked, pendingOn, queue, withText } from "./queue_state.js";
import { answerOf, chanceWords, changedBy, decisionWords, groupTitle, labelWords, peopleWords } from "./queue_words.js";
import { update } from "./state.js";

const SHOWN_CHARS = 20000;

export function chips(item) {
  const { decision } = current(item);
  return [
    item.count > 1 && h("span.chip", { title: "Times received" }, `× ${format.number(item.count)}`),
    item.sampled && h("span.chip.sample", "Random sample"),
    item.example && h("span.chip.surge", "Surge example"),
    pendingOn(item) ? h("span.chip", "Saving…") : decision && h(`span.chip.${decision}`, decisionWords(current(item))),
  ];
}

const message = (...content) => h("p.message", { dir: "auto" }, content);
const cut = (text) => (text.length > SHOWN_CHARS ? `${text.slice(0, SHOWN_CHARS)}…` : text);

function facts(pairs, kind) {
  const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return h(`dl.${kind}`, pairs.filter(([, value]) => value != null).map(([name, value]) => h("div", h("dt", name), h("dd", plain(value)))));
}

/** Another's decision is replaced only after this button, however often a key is pressed. */
function notice(row) {
  const [item] = row.items;
  const holder = queue.taken.get(item?.key);
  if (!row.keywords && (item.latest || item.isGone)) {
    const adopt = () => update(() => queue.items.set(item.key, item.latest));
    return h("p.clash", changedBy(item.latest), " ", item.latest && h("button.link", { click: adopt }, "Decide it again"));
  }
  return holder && h("p.clash", `${holder} is reviewing this.`);
}

/** Losing any word spoils the grammar, which raises the score. So each is held against the median word. */
function levels(parts) {
  const weights = parts.flat().map((span) => span.weight).sort((a, b) => a - b);
  const usual = Math.min(0, weights[(weights.length - 1) >> 1]);
  const most = weights.at(-1) - usual;
  return most > 0 && ((span) => Math.round((3 * (span.weight - usual)) / most));
}

function marked(text, spans, level) {
  const mark = (span) => [
    h(`mark.level-${level(span)}`, { title: `Without it the score changes by ${(-span.weight).toFixed(2)}` }, new Text(span.text.trimEnd())),
    span.text.slice(span.text.trimEnd().length),
  ];
  return [spans.map((span) => (level(span) > 0 ? mark(span) : span.text)), text.slice(spans.reduce((sum, span) => sum + span.text.length, 0))];
}

function wordsNote(words, level) {
  if (!words) return h("button.link", { click: markWords }, "Mark the words that drive the score ", h("kbd", "W"));
  if (words.error) return h("span.problem", `The words cannot be marked. ${words.error.message}`);
  if (!words.parts) return "Scoring it without each word. The first time, the model has to load…";
  return level ? "The stronger the mark, the lower the score is without that word." : "No single word drives this score.";
}

function evidence(whole) {
  const neighbours = whole.neighbours ?? [];
  return h("div.evidence",
    h("section", h("h3", "Nearest reference texts"),
      neighbours.length
        ? h("ul.neighbours", neighbours.map((near) =>
          h("li", h("span", { dir: "auto" }, near.text), h("span.muted", [near.label, `similarity ${near.similarity.toFixed(2)}`].filter(Boolean).join(" · ")))))
        : h("p.muted", whole.flagged === false ? "They are found for flags only. This message was not flagged." : "The record names none.")),
    whole.layers?.length > 0 && h("section", h("h3", "Score by layer"), layerChart(whole.layers),
      h("p.muted", "In standard deviations. Early layers see style and language, and late ones meaning.")));
}

/** The list's snippet and answer are shown at once, so a key never decides on what is unseen. */
function itemView(item, { whole, error, words }) {
  const { decision, reviewer, decided } = current(item);
  const level = words?.parts && levels(words.parts);
  const texts = whole ? [whole.text, whole.text_pair].filter(Boolean).map(cut) : [item.snippet];
  const answer = labelWords(answerOf(item));
  return [
    h("div.chips", chips(item), whole?.truncated && h("span.chip", { title: "Only the start of this text was kept" }, "Truncated"),
      decision && h("span.muted", `${reviewer ? `by ${reviewer}, ` : ""}${format.time(decided)}`)),
    h("div", { id: "text" }, texts.map((text, i) => message(level ? marked(text, words.parts[i], level) : text))),
    h("p.words", { id: "words" }, wordsNote(words, level)),
    facts([
      ["Prediction", answer && answer + (whole?.confidence == null ? "" : ` (${format.percent(whole.confidence, 0)})`)],
      ["Likely out of scope", chanceWords(item)],
      ["Score", format.score(item.score)],
      ["p-value", item.p_value.toPrecision(2)],
      [whole?.segments.length > 1 ? "Segments" : "Segment", whole?.segments.join(", ") || null],
      ["Model version", whole?.model_version],
      [item.count > 1 ? "Last seen" : "Seen", format.time(item.last_seen, { seconds: true })],
    ], "facts"),
    error && empty("The rest of this item cannot be shown", error.message),
    whole && evidence(whole),
    whole && facts([["id", whole.id], ["profile", whole.profile], ...Object.entries(whole.fields ?? {}), ...Object.entries(whole.headers ?? {})], "source"),
  ];
}

function topicFacts({ topic }) {
  if (topic.noise) return h("p.words", "Signs alone, held keys, and keys hit at random.");
  return facts([["Affects", peopleWords(topic)], ["Likely out of scope", chanceWords(topic)]], "facts");
}

const unlistedOf = (row) => row.items.filter((item) => item.unlisted);

function groupView(row) {
  const tick = (items, isOn) => update(() => items.forEach((item) => queue.ticks.set(item.key, isOn)));
  const count = covered(row).length;
  const isWhole = count === row.items.filter(isAsSeen).length;
  const [listed, unlisted] = [withText(row), unlistedOf(row)];
  return [
    h("p.message", groupTitle(row)),
    row.topic && topicFacts(row),
    h("p.covers.muted", `A decision covers the ticked items: ${format.number(count)} of ${format.number(row.items.length)}. `,
      h("button.link", { click: () => tick(row.items, !isWhole) }, isWhole ? "Untick all" : "Tick all")),
    h("ul.members", listed.map((item) =>
      h("li", { key: item.key }, h("label",
        h("input", { type: "checkbox", disabled: !isAsSeen(item), change: (event) => tick([item], event.target.checked) }),
        h("span.text", { dir: "auto" }, item.snippet), chips(item), h("span.muted", labelWords(answerOf(item)))))),
    unlisted.length > 0 && h("li", { key: "unlisted" }, h("label",
      h("input", { type: "checkbox", change: (event) => tick(unlisted, event.target.checked) }),
      h("span", `${format.counted(unlisted.length, "more item")}, not listed here`),
      !listed.length && h("button.link", { click: load }, "List the next")))),
  ];
}

function recordOf({ key }) {
  if (queue.record?.key !== key) {
    const record = (queue.record = { key });
    get(`items/${key}`).then((whole) => ({ whole }), (error) => ({ error })).then((found) => update(() => Object.assign(record, found)));
  }
  return queue.record;
}

export function drawDetail(row) {
  const pane = byId("detail");
  if (!row || row.keywords) queue.record = null;
  if (!row) return patch(pane, empty("Nothing selected", "An item's text, neighbours and layer scores appear here."));
  patch(pane, h("div.detail", { key: row.id }, notice(row), row.keywords ? groupView(row) : itemView(row.items[0], recordOf(row.items[0]))));
  const ticks = [...withText(row).map(isTicked), unlistedOf(row).some(isTicked)];
  pane.querySelectorAll(".members input").forEach((box, i) => (box.checked = ticks[i]));
}

export async function markWords() {
  const { record } = queue;
  if (!record || (record.words && !record.words.error)) return;
  update(() => (record.words = {}));
  const words = await get(`items/${record.key}/words`).catch((error) => ({ error }));
  update(() => (record.words = words));
}

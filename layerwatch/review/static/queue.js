// The queue page: what each key and button does.

import { get, post } from "./api.js";
import { ask } from "./ask.js";
import { markWords } from "./detail.js";
import { byId, toast } from "./dom.js";
import * as filters from "./filters.js";
import * as format from "./format.js";
import * as list from "./list.js";

const done = []; // what Undo can take back, newest last: an action (null if it was refused) and its place
let names = { predictions: [], segments: [], labels: [], new_classes: [] };
let sending = Promise.resolve(); // one at a time, so that Undo follows the decision that it undoes
let unsent = 0;
let arrivals = null; // the newest key that the reviewer has been told of

function send(request, place) {
  unsent++;
  sending = sending.then(request).catch((error) => {
    toast(`Not saved. ${error.message}`, true);
    return list.load(place);
  }).finally(() => {
    unsent--;
    enableButtons();
    extend();
  });
}

const extend = () => unsent || list.extend(() => !unsent);
const ticked = () => list.ticked(list.selection());

function clash({ changed, refused, gone }, verb) {
  const [other] = refused;
  const why = other ? `${other.reviewer ?? "someone else"} changed it first, to “${format.decision(other)}”` : "it has expired";
  return changed.length || refused.length + gone > 1
    ? `${format.counted(changed.length, "item")} ${verb}. ${refused.length + gone} had been changed by someone else or had expired, and stay as they are.`
    : `Not ${verb}: ${why}.`;
}

function decide(decision, label = null) {
  const items = ticked();
  if (!items.length) return toast("Nothing was decided, since nothing is selected yet");
  const [place, { state }] = [list.place(), filters.current()];
  list.advance(items, state === "all" || state === (decision ?? "open") || (state === "decided" && decision));
  send(async () => {
    const seen = items.map(({ key, version }) => ({ key, version }));
    const outcome = await post("decisions", { items: seen, decision, label, reviewer: byId("reviewer").value });
    done.push({ action: outcome.action, place });
    list.update([...outcome.changed, ...outcome.refused]);
    const offered = decision === "normal" ? names.labels : names.new_classes;
    if (label && !offered.includes(label)) offered.push(label);
    if (outcome.changed.length < items.length) toast(clash(outcome, "saved"), true);
    else toast(format.decision({ decision, label }) + (items.length > 1 ? `, for ${format.counted(items.length, "item")}` : ""));
  }, place);
}

/** The dialog opens even during a load, or the name would be typed as commands. */
async function decideWithName(decision, question) {
  const before = list.selection() && String(list.place().keys);
  const label = await ask(question);
  if (!label) return;
  if (list.selection() && (before ?? String(list.place().keys)) === String(list.place().keys)) decide(decision, label);
  else toast("Not saved: the selection changed, or there is none.", true);
}

function undo() {
  if (!done.length && !unsent) return toast("Nothing to undo");
  const here = list.place();
  list.hold(); // now, or the next key would decide on the item after the one that is coming back
  send(async () => {
    const { action, place = here } = done.at(-1) ?? {};
    const outcome = action && (await post("undo", { action }));
    done.pop();
    if (!outcome) toast("That decision was not saved, so nothing was undone");
    else if (outcome.refused.length || !outcome.changed.length) toast(clash(outcome, "undone"), true);
    else toast(`Undone, for ${format.counted(outcome.changed.length, "item")}`);
    await list.load(place);
    if (unsent > 1) list.hold(); // for the next undo
  }, here);
}

export const KEYS = {
  j: () => list.move(1),
  k: () => list.move(-1),
  arrowdown: () => list.move(1),
  arrowup: () => list.move(-1),
  n: () => decide("normal"),
  l: () => decideWithName("normal", { title: "Normal, with this label", choices: [...new Set([...names.predictions, ...names.labels])] }),
  o: () => decide("out_of_scope"),
  c: () => decideWithName("new_class", { title: "Name the new class", choices: names.new_classes }),
  r: () => ticked().some((item) => item.decision) && decide(null),
  u: undo,
  w: markWords,
  e: list.toggleGroup,
  g: () => filters.change({ order: filters.current().order === "groups" ? "strangest" : "groups" }),
  "/": filters.focusSearch,
};

function enableButtons() {
  const items = ticked();
  for (const button of byId("actions").children) {
    const { key } = button.dataset;
    button.disabled = key === "u" ? !done.length : !items.length;
    button.hidden = key === "r" && !items.some((item) => item.decision);
  }
}

async function reload() {
  get("names").then((found) => filters.offerNames((names = found)), () => {}); // the list reports a failure
  await sending;
  await list.load();
}

export function openQueue(query) {
  filters.restore(query);
  reload();
}

/** Called with each overview, while the queue is shown. */
export function notice({ sample, examples, newest_key: newest }) {
  filters.offerKinds([sample, examples].some((kind) => kind.open + kind.decided > 0));
  if (arrivals !== null && newest > arrivals) {
    if (list.isEmpty() && !unsent) reload();
    else byId("fresh").hidden = false;
  }
  arrivals = newest;
}

filters.watch(() => (unsent ? sending.then(() => list.load()) : list.load()));
list.watchSelection(enableButtons);
byId("list").addEventListener("scrollend", extend);
byId("fresh").addEventListener("click", reload);
for (const button of byId("actions").children) button.addEventListener("click", KEYS[button.dataset.key]);
addEventListener("beforeunload", (event) => unsent && event.preventDefault());

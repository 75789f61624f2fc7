// The queue's filters. They live in the URL, so a view can be shared.

import { byId, fill, h } from "./dom.js";
import * as format from "./format.js";

const DEFAULTS = { search: "", order: "strangest", state: "open", prediction: "", segment: "", kind: "all", since: "", until: "", surge: "" };
const TYPING_MS = 200;

const form = byId("filters");
const fields = form.elements;
let onChange;
let timer;

export const current = () => Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, fields[name].value]));
export const areNarrow = () => Object.entries(current()).some(([name, value]) => name !== "order" && value !== DEFAULTS[name]);
export const focusSearch = () => fields.search.select();

function offer(select, names, chosen = select.value) {
  const all = [...new Set([...names, chosen])].filter(Boolean);
  if (all.join("\n") !== [...select.options].slice(1).map((option) => option.value).join("\n")) {
    fill(select, select.options[0], all.map((name) => h("option", { value: name }, name)));
  }
  select.value = chosen;
  select.hidden = !all.length;
}

export function offerNames(names) {
  offer(fields.prediction, names.predictions);
  offer(fields.segment, names.segments);
}

export function offerKinds(hasSeveral) {
  fields.kind.hidden = !hasSeveral && fields.kind.value === DEFAULTS.kind;
}

export function restore(query) {
  for (const [name, usual] of Object.entries(DEFAULTS)) {
    const value = query.get(name) ?? usual;
    if (name === "prediction" || name === "segment") offer(fields[name], [...fields[name].options].map((option) => option.value), value);
    fields[name].value = value;
    fields[name].value ||= usual;
  }
  showChips();
}

export function change(values = {}) {
  clearTimeout(timer);
  timer = null;
  for (const [name, value] of Object.entries(values)) fields[name].value = value;
  const query = new URLSearchParams(Object.entries(current()).filter(([name, value]) => value !== DEFAULTS[name]));
  history.replaceState(null, "", `#queue${query.size ? "?" : ""}${query}`);
  showChips();
  onChange();
}

export const clear = () => change({ ...DEFAULTS, order: fields.order.value });

function showChips() {
  const { since, until, surge } = current();
  byId("of-surge").hidden = !surge;
  fill(byId("period"), `${format.time(Number(since))} to ${until ? format.time(Number(until)) : "now"}  ✕`).hidden = !since && !until;
}

export function watch(listener) {
  onChange = listener;
  form.addEventListener("input", ({ target }) => {
    if (target !== fields.search) return change();
    clearTimeout(timer);
    timer = setTimeout(change, TYPING_MS);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  fields.search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    event.preventDefault();
    if (timer) change();
    byId("list").focus();
  });
  // After a choice by pointer, letters must go back to deciding, not to the menu.
  form.addEventListener("pointerup", ({ target }) => (target.dataset.pointed = "yes"));
  form.addEventListener("change", ({ target }) => {
    if (target.tagName === "SELECT" && target.dataset.pointed) byId("list").focus();
    delete target.dataset.pointed;
  });
  byId("period").addEventListener("click", () => change({ since: "", until: "" }));
  byId("of-surge").addEventListener("click", () => change({ surge: "" }));
}

// The data, and what every part of the page uses. Text from the data only ever becomes a text node.
"use strict";

const byId = (id) => document.getElementById(id);
const plan = JSON.parse(byId("data").textContent, (key, value) =>
  key.endsWith("error") && value === "Infinity" ? Infinity : value);
const { boxes, steps, edges } = plan;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
// A name whose lines break between its words.
const wrapping = (text) => html("bdi", {}, text.split(/(?<=[/_])/).flatMap((word) => [word, html("wbr")]));

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), -Infinity);
const smallest = (numbers) => -largest(numbers.map((number) => -number));
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
const isKnown = (value) => value !== null && value !== undefined;
const descending = (key) => (a, b) => (b[key] ?? -1) - (a[key] ?? -1) || a.place - b.place;

function duration(milliseconds) {
  if (milliseconds >= 1) return `${milliseconds.toFixed(milliseconds < 10 ? 2 : milliseconds < 100 ? 1 : 0)} ms`;
  return `${(milliseconds * 1000).toFixed(milliseconds < 0.01 ? 1 : 0)} µs`;
}

function percent(share) {
  if (!Number.isFinite(share)) return "not finite";
  if (share > 0 && share < 1e-4) return "<0.01%";
  return `${(share * 100).toFixed(share < 0.01 ? 2 : share < 1 ? 1 : 0)}%`;
}

const TONES = {
  f32: "f32", bf16: "bf16", int8: "int8", other: "other type", view: "view (free)", folded: "folded away",
};

// A long name, short enough for a list and still unlike the others.
const captions = new Map(plan.captions);
const captionOf = (name) => captions.get(name) ?? name;

const workingSteps = steps.filter((step) => step.engine !== "view");
const computesInInt8 = steps.some((step) => step.precision === "int8" && (step.op === "quantize" || step.operations));

// The kinds of step that cost more than they might. Each has a tag, a total and a list, and is found by its words.
const MARKS = [
  { tag: "NumPy", words: "in NumPy", title: "Run in NumPy", holds: (step) => step.engine === "numpy" },
  {
    tag: "float", words: "in float", title: "Stay in float",
    holds: (step) => computesInInt8 && /^b?f\d+$/.test(step.precision),
  },
].map((mark) => ({ ...mark, steps: workingSteps.filter(mark.holds) })).filter((mark) => mark.steps.length);

steps.forEach((step, place) => {
  step.place = place;
  step.tone = step.engine === "view" ? "view" : step.precision in TONES ? step.precision : "other";
  step.name = step.nodes[0] ?? step.op;
  step.marks = MARKS.filter((mark) => step.engine !== "view" && mark.holds(step));
});
boxes.forEach((box, place) => {
  box.place = place;
  box.steps = box.steps.map((index) => steps[index]);
  box.step = box.kind === "step" ? box.steps[0] : null;
  box.steps.sort((a, b) => a.place - b.place);
  box.tone = box.step?.tone ?? (box.kind === "folded" ? "folded" : "end");
  box.name = box.nodes[0].name;
  for (const node of box.nodes) node.box = box;
  for (const step of box.steps) {
    step.box = box;
    step.caption = step === box.step ? captionOf(step.name) : `${step.op} · ${captionOf(step.nodes[0] ?? box.name)}`;
  }
});
for (const refusal of plan.refusals) refusal.box = boxes[refusal.box];
for (const edge of edges) Object.assign(edge, { tail: boxes[edge.tail], head: boxes[edge.head] });

const refusalsOf = (box) => plan.refusals.filter((refusal) => refusal.box === box);
const tagsOf = (step) => step.marks.map(({ tag }) => html("span", { class: "tag", "data-tag": tag }, tag));
const counted = (some) => `${some.length} step${some.length === 1 ? "" : "s"}`;

// These two are empty where the steps could not be timed.
const isTimed = steps.some((step) => isKnown(step.milliseconds));
const timeOf = (some) => (isTimed ? duration(sum(some.map((step) => step.milliseconds))) : "");
const shareOf = (some) => (isTimed ? `${percent(sum(some.map((step) => step.share_of_time)))} of time` : "");
const listed = (...parts) => parts.filter(Boolean).join(", ");

// Each part of the page follows the selection through this event. A link or a search may name one node of the box.
function select(box, step = box?.step, node = null) {
  document.dispatchEvent(new CustomEvent("choose", { detail: { box, step, node } }));
}
const onSelect = (follow) => document.addEventListener("choose", (event) => follow(event.detail));

// With these held, a key is the browser's.
const isModified = (event) => event.ctrlKey || event.metaKey || event.altKey;

// Marks the chosen option of a list box, for the eye and for a screen reader.
function markChosen(list, option) {
  for (const old of list.querySelectorAll("[aria-selected]")) {
    old.classList.remove("selected");
    old.removeAttribute("aria-selected");
  }
  list.removeAttribute("aria-activedescendant");
  if (!option) return;
  option.classList.add("selected");
  option.setAttribute("aria-selected", "true");
  list.setAttribute("aria-activedescendant", option.id);
}

// The item to which a key moves in a list, if it is a key that moves.
function itemAfterKey(event, items, current) {
  const at = items.indexOf(current);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: items.length - 1 }[event.key];
  if (to === undefined || isModified(event)) return undefined;
  event.preventDefault();
  return items[clamp(to, 0, items.length - 1)];
}

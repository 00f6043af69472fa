// A row for each step that does work, with a bar for its time and one for its error.

const charts = (() => {
  const list = byId("bars"), buttons = [...byId("orders").children];
  const ordered = [...workingSteps];
  const hasErrors = steps.some((step) => isKnown(step.own_error));
  const fullBar = (key) => largest(ordered.map((step) => step[key]).filter(Number.isFinite));
  const full = { milliseconds: fullBar("milliseconds"), own_error: fullBar("own_error") };
  let chosen = null;

  function meter(step, key, format, classes) {
    const value = step[key];
    if (!isKnown(value)) return html("span");
    const bar = html("span", { class: "bar" });
    bar.style.width = `${value === Infinity ? 100 : (100 * value) / full[key] || 0}%`;
    return html("span", { class: `meter ${classes}` }, bar, format(value));
  }

  function drawRow(step) {
    step.label = html("span", { class: "name", title: step.name }, wrapping(step.caption), tagsOf(step));
    step.label.classList.toggle("added", !step.nodes.length);
    step.row = html("div", { id: `step-${step.place}`, class: "row", role: "option", "data-tone": step.tone },
      step.label,
      meter(step, "milliseconds", duration, "time"),
      hasErrors && meter(step, "own_error", percent, step.error_is_avoided ? "error avoided" : "error"));
    step.row.addEventListener("click", () => select(step.box, step));
  }

  function sortBy(key) {
    ordered.sort(key === "place" ? (a, b) => a.place - b.place : descending(key));
    list.replaceChildren(...ordered.map((step) => step.row));
    list.scrollTop = 0;
    for (const button of buttons) button.setAttribute("aria-pressed", button.dataset.order === key);
  }

  // If some name does not fit beside its bars, each gets a line of its own.
  function makeRoomForNames() {
    list.classList.remove("stacked");
    list.classList.toggle("stacked", ordered.some(({ label }) => label.scrollWidth > label.clientWidth));
  }

  function start() {
    byId("charts").classList.toggle("without-errors", !hasErrors);
    byId("chart-note").textContent = `${plan.time_note} ${plan.error_note}`;
    ordered.forEach(drawRow);
    sortBy("place");
    for (const button of buttons) button.addEventListener("click", () => sortBy(button.dataset.order));
    makeRoomForNames();
    window.addEventListener("resize", makeRoomForNames);
    byId("charts").addEventListener("keydown", (event) => {
      const step = itemAfterKey(event, ordered, chosen);
      if (!step) return;
      select(step.box, step);
      list.focus();
    });
    onSelect(({ step }) => {
      chosen = step;
      markChosen(list, step?.row);
      step?.row?.scrollIntoView({ block: "nearest" });
    });
  }

  return { start };
})();

// The heading, and the keys that work anywhere.

function drawHeader() {
  document.title = `${plan.title} · dnnlfuse`;
  byId("title").textContent = plan.title;
  byId("subtitle").textContent = byId("subtitle").title = plan.subtitle;
  Object.assign(byId("layout-note"), { textContent: plan.layout_note, hidden: !plan.layout_note });
  const inInt8 = workingSteps.filter((step) => step.precision === "int8").length;
  const totals = [
    ["source nodes", sum(boxes.filter((box) => box.tone !== "end").map((box) => box.nodes.length))],
    ["steps", steps.length],
    workingSteps.length < steps.length && ["free views", steps.length - workingSteps.length],
    inInt8 && ["in int8", inInt8],
    ...MARKS.map((mark) => [listed(mark.words, shareOf(mark.steps)), mark.steps.length]),
    ["refused", plan.refusals.length],
    isTimed && ["sum of steps", timeOf(steps)],
  ];
  byId("totals").append(...totals.filter(Boolean).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, String(value)))));
}

function backToOverview() {
  search.find("");
  select(null);
  byId("graph").focus();
}

function listenToCommands() {
  const zoomIn = () => graph.zoom(1.4), zoomOut = () => graph.zoom(1 / 1.4);
  const keys = { "+": zoomIn, "=": zoomIn, "-": zoomOut, f: graph.fit, "/": search.focus, Escape: backToOverview };
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("fit").addEventListener("click", graph.fit);
  // Wherever the focus is, unless the search or the charts have taken the key.
  document.addEventListener("keydown", (event) => {
    if (event.target === byId("search") || event.defaultPrevented || isModified(event)) return;
    if (event.key in keys) {
      event.preventDefault();
      keys[event.key]();
    }
    graph.moveByKey(event);
    details.followByKey(event);
  });
}

drawHeader();
for (const part of [graph, charts, search, details]) part.start();
listenToCommands();
byId("graph").focus();

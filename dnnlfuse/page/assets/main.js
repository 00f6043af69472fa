// The heading, the search and the keys that work anywhere.

function drawHeader() {
  document.title = `${plan.title} · dnnlfuse`;
  byId("title").textContent = plan.title;
  byId("subtitle").textContent = byId("subtitle").title = plan.subtitle;
  Object.assign(byId("layout-note"), { textContent: plan.layout_note, hidden: !plan.layout_note });
  const times = steps.map((step) => step.milliseconds).filter(isKnown);
  const inInt8 = workingSteps.filter((step) => step.precision === "int8").length;
  const totals = [
    ["source nodes", sum(boxes.filter((box) => box.tone !== "end").map((box) => box.nodes.length))],
    ["steps", steps.length],
    workingSteps.length < steps.length && ["free views", steps.length - workingSteps.length],
    inInt8 && ["in int8", inInt8],
    ["refused", plan.refusals.length],
    times.length && ["sum of steps", duration(sum(times))],
  ];
  byId("totals").append(...totals.filter(Boolean).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, String(value)))));
}

function listenToSearch() {
  const field = byId("search");
  const texts = boxes.map((box) => [
    ...box.nodes.flatMap((node) => [node.name, node.op]),
    ...(box.step ? [box.step.op, box.step.precision, box.step.engine, box.step.impl] : []),
    ...refusalsOf(box).map((refusal) => `refused ${refusal.reason}`),
  ].join("\n").toLowerCase());
  let found = [], at = 0;

  function go(to) {
    at = found.length ? (to + found.length) % found.length : 0;
    byId("matches").textContent = found.length ? `${at + 1} of ${found.length}` : field.value && "No match";
    if (found.length) select(found[at]);
  }

  field.addEventListener("input", () => {
    const query = field.value.toLowerCase();
    const matches = (box) => texts[box.place].includes(query);
    for (const box of boxes) {
      for (const element of [box.element, box.speck, ...box.steps.map((step) => step.row)]) {
        element?.classList.toggle("unmatched", !matches(box));
      }
    }
    found = query ? boxes.filter(matches) : [];
    go(Math.max(found.findIndex((box) => box.nodes.some((node) => node.name === field.value)), 0));
  });
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter") go(at + (event.shiftKey ? -1 : 1));
  });
}

function listenToCommands() {
  const zoomIn = () => graph.zoom(1.4), zoomOut = () => graph.zoom(1 / 1.4);
  const keys = {
    "+": zoomIn, "=": zoomIn, "-": zoomOut, f: graph.fit,
    "/": () => byId("search").focus(), Escape: () => select(null),
  };
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("fit").addEventListener("click", graph.fit);
  document.addEventListener("keydown", (event) => {
    if (event.target === byId("search") || event.ctrlKey || event.metaKey || !(event.key in keys)) return;
    event.preventDefault();
    keys[event.key]();
  });
}

drawHeader();
for (const part of [graph, charts, details]) part.start();
listenToSearch();
listenToCommands();
byId("graph").focus();

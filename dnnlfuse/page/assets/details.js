// The side panel: where to look first or, once something is chosen, all that is known about it.

const details = (() => {
  const LEADERS = 5;
  const panel = byId("details");
  const WITHOUT_A_STEP = {
    input: "An input of the model.",
    output: "An output of the model.",
    folded: "No step runs for this: it was computed in advance, merged into other nodes, or does nothing at these shapes.",
  };

  const section = (title, items) => (items.length ? [html("h3", {}, title), ...items] : []);
  const faint = (text) => html("span", { class: "faint" }, text);
  const ifKnown = (value, format) => isKnown(value) && format(value);

  function link(text, aside, box, step = box.step) {
    const swatch = html("span", { class: "swatch", "data-tone": (step ?? box).tone });
    const button = html("button", { class: "link" }, swatch, clipped(text), aside && faint(aside));
    button.addEventListener("click", () => {
      select(box, step);
      byId("graph").focus();
    });
    return button;
  }

  const table = (rows) => html("dl", {}, rows.filter(([, value]) => value)
    .flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  const refusal = (heading, reason) => html("div", { class: "refusal" }, heading, html("p", {}, reason));

  function leaders(key, format, among) {
    return among.filter((step) => step[key] > 0).sort(descending(key)).slice(0, LEADERS)
      .map((step) => link(step.name, format(step[key]), step.box, step));
  }

  function overview() {
    return [
      html("h2", {}, "Where to look"),
      html("p", { class: "faint" }, "Each box runs as one step. Click a box or a bar, or use the arrow keys."),
      ...section("Slowest steps", leaders("milliseconds", duration, workingSteps)),
      ...section("Largest own errors", leaders("own_error", percent, steps.filter((step) => !step.error_is_avoided))),
      ...section("Refused fusions", plan.refusals.map(({ node, reason, box }) =>
        refusal(box ? link(node, "", box) : html("p", {}, node), reason))),
    ];
  }

  function facts(step) {
    return table([
      ["Operation", step.op],
      ["Precision", html("span", { class: "chip", "data-tone": step.tone }, step.precision)],
      ["Post-ops", step.post_ops.join(" → ")],
      ["Engine", step.engine],
      ["Kernel", step.engine !== "view" && step.impl],
      ["Detail", step.detail],
      ["Time", ifKnown(step.milliseconds, (time) => `${duration(time)}, ${percent(step.share_of_time)} of all`)],
      ["Share of peak", ifKnown(step.share_of_peak, percent)],
      [step.error_is_avoided ? "Error if in int8" : "Own error", ifKnown(step.own_error, percent)],
      ["Error so far", ifKnown(step.accumulated_error, percent)],
      ["Input codes", step.input_codes],
    ]);
  }

  function about(box, step) {
    const back = html("button", { class: "back" }, "← Overview (Esc)");
    back.addEventListener("click", () => select(null));
    const isAdded = step && !step.nodes.length;
    const neighbours = (near, far) => edges.filter((edge) => edge[near] === box)
      .map((edge) => link(edge[far].name, edge[far].step?.op ?? edge[far].kind, edge[far]));
    const others = box.steps.filter((other) => other !== step)
      .map((other) => link(other.op, ifKnown(other.milliseconds, duration), box, other));
    return [
      back,
      html("h2", {}, step?.name ?? box.name),
      !step && html("p", { class: "faint" }, WITHOUT_A_STEP[box.kind]),
      isAdded && html("p", { class: "faint" }, "dnnlfuse added this step. It stands for no node of the file."),
      ...section("Fusion refused", (isAdded ? [] : refusalsOf(box))
        .map(({ node, reason }) => refusal(html("p", {}, node), reason))),
      ...section(`Step ${step?.place + 1} of ${steps.length}`, step ? [facts(step)] : []),
      ...section("Source nodes", isAdded ? [] : [table(sourceNodes(box, step))]),
      ...section("Steps that go with it", others),
      ...section("Reads", neighbours("head", "tail")),
      ...section("Read by", neighbours("tail", "head")),
    ];
  }

  function sourceNodes(box, step) {
    if (!step) return box.nodes.map(({ op, name }) => [op, name]);
    const nodes = boxes.filter((each) => each.kind === "step").flatMap((each) => each.nodes);
    const ops = new Map(nodes.map(({ name, op }) => [name, op]));
    return step.nodes.map((name) => [ops.get(name) ?? "", name]);
  }

  function show({ box, step }) {
    panel.replaceChildren(...(box ? about(box, step) : overview()).filter(Boolean));
    panel.scrollTop = 0;
  }

  function start() {
    show({});
    onSelect(show);
  }

  return { start };
})();

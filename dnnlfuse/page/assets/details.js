// The side panel: where to look first or, once something is chosen, all that is known about it.

const details = (() => {
  const LEADERS = 5;
  const READER_KEYS = "123456789", SOURCE_KEYS = "abcde";
  const panel = byId("details");
  const WITHOUT_A_STEP = {
    input: "An input of the model.",
    output: "An output of the model.",
    folded: "No step runs for this: it was computed in advance, merged into other nodes, or does nothing at these shapes.",
  };

  const section = (title, items) => (items.length ? [html("h3", {}, title), ...items] : []);
  const faint = (text) => html("span", { class: "faint" }, text);
  const ifKnown = (value, format) => isKnown(value) && format(value);

  function button(kind, act, ...children) {
    const element = html("button", { class: kind }, ...children);
    element.addEventListener("click", () => {
      byId("graph").focus(); // The button is gone once the panel is redrawn.
      act();
    });
    return element;
  }

  const swatch = ({ tone }) => html("span", { class: "swatch", "data-tone": tone });
  const named = (caption, name, remarks) => html("span", { class: "name", title: name }, wrapping(caption), remarks);

  const stepLink = (step, aside, caption = step.caption) =>
    button("link", () => select(step.box, step), swatch(step), named(caption, step.name, tagsOf(step)), faint(aside));

  function nodeLink(node, key) {
    const { box, name, op } = node;
    const link = button("link", () => select(box, box.step, node),
      swatch(box), named(captionOf(name), name, [" ", faint(op)]), key && html("kbd", {}, key));
    if (key) link.setAttribute("aria-keyshortcuts", key);
    return link;
  }

  const table = (rows) => html("dl", {}, rows.filter(([, value]) => value)
    .flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  const refusal = (heading, reason) => html("div", { class: "refusal" }, heading, html("p", {}, reason));

  function leaders(key, format, among) {
    return [...among].sort(descending(key)).slice(0, LEADERS).map((step) => stepLink(step, ifKnown(step[key], format)));
  }

  function findAll(words) {
    search.find(words);
    search.focus();
  }

  const marked = ({ title, words, steps }) => section(title, [
    html("p", { class: "sum" }, listed(counted(steps), timeOf(steps), shareOf(steps))),
    ...leaders("milliseconds", duration, steps),
    steps.length > LEADERS && button("more", () => findAll(words), `Find all ${steps.length}`),
  ]);

  function overview() {
    const erring = steps.filter((step) => step.own_error > 0 && !step.error_is_avoided);
    return [
      html("h2", {}, "Where to look"),
      html("p", { class: "faint" }, "A box holds the nodes that run together. Click a box or a bar, or use the arrow keys."),
      ...section("Slowest steps", leaders("milliseconds", duration, workingSteps.filter((step) => step.milliseconds))),
      ...MARKS.flatMap(marked),
      ...section("Largest own errors", leaders("own_error", percent, erring)),
      ...section("Refused fusions", plan.refusals.map(({ node, reason, box }) =>
        refusal(box ? nodeLink(box.nodes.find(({ name }) => name === node)) : html("p", {}, node), reason))),
    ];
  }

  function facts(step) {
    return table([
      ["Operation", step.op],
      ["Precision", html("span", { class: "chip", "data-tone": step.tone }, step.precision)],
      ["Why in float", step.float_reason],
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

  function allSteps(box, chosen) {
    if (box.steps.every((step) => step === chosen)) return [];
    const links = box.steps.map((step) => {
      const link = stepLink(step, step.tone === "view" ? "view" : timeOf([step]), step.op);
      link.setAttribute("aria-current", step === chosen);
      return link;
    });
    return [html("p", { class: "sum" }, listed(counted(box.steps), timeOf(box.steps), shareOf(box.steps))), ...links];
  }

  // The very nodes at the far ends of the box's edges, each with a key that goes there.
  function neighbours(box, near, far, keys) {
    const nodes = edges.filter((edge) => edge[near] === box)
      .flatMap((edge) => edge.rows.map(([tail, head]) => edge[far].nodes[{ tail, head }[far]]));
    return [...new Set(nodes)].map((node, place) => nodeLink(node, keys[place]));
  }

  function about(box, step, node) {
    const isAdded = step && !step.nodes.length;
    return [
      button("back", () => select(null), "← Overview (Esc)"),
      html("h2", {}, wrapping(step?.name ?? node?.name ?? box.name)),
      !step && html("p", { class: "faint" }, WITHOUT_A_STEP[box.kind]),
      step?.marks.length && html("p", { class: "tags" }, tagsOf(step)),
      isAdded && html("p", { class: "faint" }, "dnnlfuse added this step. It stands for no node of the file."),
      ...section("Fusion refused", (isAdded ? [] : refusalsOf(box))
        .map(({ node, reason }) => refusal(html("p", {}, node), reason))),
      ...section(`Step ${step?.place + 1} of ${steps.length}`, step ? [facts(step)] : []),
      ...section("Steps of this box", allSteps(box, step)),
      ...section("Reads", neighbours(box, "head", "tail", SOURCE_KEYS)),
      ...section("Read by", neighbours(box, "tail", "head", READER_KEYS)),
      ...section("Source nodes", isAdded ? [] : [table(sourceNodes(box, step)
        .map(([op, name]) => [op, name === node?.name ? html("strong", {}, name) : name]))]),
    ];
  }

  function sourceNodes(box, step) {
    if (!step) return box.nodes.map(({ op, name }) => [op, name]);
    const nodes = boxes.filter((each) => each.kind === "step").flatMap((each) => each.nodes);
    const ops = new Map(nodes.map(({ name, op }) => [name, op]));
    return step.nodes.map((name) => [ops.get(name) ?? "", name]);
  }

  function show({ box, step, node }) {
    panel.replaceChildren(...(box ? about(box, step, node) : overview()).filter(Boolean));
    panel.scrollTop = 0;
  }

  function followByKey({ key }) {
    [...panel.querySelectorAll(".link")].find((link) => link.getAttribute("aria-keyshortcuts") === key)?.click();
  }

  function start() {
    show({});
    onSelect(show);
  }

  return { start, followByKey };
})();

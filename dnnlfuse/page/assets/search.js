// Finding steps and boxes by anything that the page says of them.

const search = (() => {
  const field = byId("search");
  let found = [], at = 0;

  const wordsOfStep = (step) => [
    step.op, step.precision, step.engine, step.impl, step.detail, step.float_reason,
    ...step.post_ops, ...step.nodes, ...step.marks.map((mark) => mark.words),
  ];
  const wordsOfBox = (box) => [
    ...box.nodes.flatMap((node) => [node.name, node.op]),
    ...refusalsOf(box).map((refusal) => `refused ${refusal.reason}`),
  ];

  // One for each step, and one for each box that has no step of its own.
  const entries = boxes.flatMap((box) => [...(box.step ? [] : [null]), ...box.steps].map((step) => ({
    box,
    step,
    text: [...(step ? wordsOfStep(step) : []), ...(step === box.step ? wordsOfBox(box) : [])].join("\n").toLowerCase(),
  })));

  const query = () => field.value.trim();
  const nodeNamed = ({ box, step }) =>
    (step === box.step ? box.nodes.find((node) => node.name.trim() === query()) : undefined);

  function go(to) {
    at = found.length ? (to + found.length) % found.length : 0;
    byId("matches").textContent = found.length ? `${at + 1} of ${found.length}` : query() && "No match";
    if (found.length) select(found[at].box, found[at].step, nodeNamed(found[at]));
  }

  function update() {
    const wanted = query().toLowerCase();
    const matching = entries.filter((entry) => entry.text.includes(wanted));
    const lit = new Set(matching.flatMap(({ box, step }) => [box.element, box.speck, step?.row]));
    for (const { box, step } of entries) {
      for (const element of [box.element, box.speck, step?.row]) element?.classList.toggle("unmatched", !lit.has(element));
    }
    found = wanted ? matching : [];
    go(Math.max(found.findIndex(nodeNamed), 0));
  }

  function find(text) {
    field.value = text;
    update();
  }

  function focus() {
    field.focus();
    field.select();
  }

  function start() {
    field.addEventListener("input", update);
    field.addEventListener("keydown", (event) => {
      const act = {
        Enter: () => go(at + (event.shiftKey ? -1 : 1)),
        ArrowDown: () => go(at + 1),
        ArrowUp: () => go(at - 1),
        Escape: () => byId("graph").focus(),
      }[event.key];
      if (!act || event.isComposing) return;
      event.preventDefault(); // Esc would empty the field.
      act();
    });
  }

  return { start, find, focus };
})();

// The graph, its map and its legend, and moving about in them.

const graph = (() => {
  const MARGIN = 24, BAND = 24, RADIUS = 7;
  const READABLE = 0.7, TEXT_VANISHES = 0.3, CLOSEST = 3, DRAG_STARTS = 4, TAG_WIDTH = 44;
  const canvas = byId("graph"), scene = byId("scene"), map = byId("map");
  const view = { x: 0, y: 0, scale: 1 };
  let chosen = null;

  const titleOf = (step) => `${step.op.slice(0, 14)} · ${step.tone === "view" ? "view" : step.precision}`;
  const costOf = (some) => (some.every((step) => step.tone === "view") ? "" : timeOf(some));
  const middleOfRow = (box, row) =>
    box.height - 4 - (box.nodes.length + box.step_rows - row - 0.5) * plan.row_height;

  function drawHeading({ step, width }) {
    const corner = (dx, dy) => `a${RADIUS - 1} ${RADIUS - 1} 0 0 1 ${dx * (RADIUS - 1)} ${dy * (RADIUS - 1)}`;
    return [
      svg("path", { class: "band", d: `M1 ${BAND}V${RADIUS}${corner(1, -1)}H${width - RADIUS}${corner(1, 1)}V${BAND}z` }),
      svg("text", { class: "title", x: 10, y: 13 }, titleOf(step)),
      svg("text", { class: "aside cost", x: width - 12, y: 13 }, costOf([step])),
    ];
  }

  // A box is in float if its heading's step is, and in NumPy if any of its steps is.
  function drawTags(box) {
    const marks = MARKS.filter((mark) => (mark.tag === "NumPy" ? box.steps : [box.step])
      .some((step) => step?.marks.includes(mark)));
    return marks.map(({ tag }, place) =>
      svg("g", { class: "tag", "data-tag": tag, transform: `translate(${8 + place * (TAG_WIDTH + 4)} -11)` },
        svg("rect", { width: TAG_WIDTH, height: 14, rx: 4 }),
        svg("text", { x: TAG_WIDTH / 2, y: 7 }, tag)));
  }

  // A row for each step but the heading's. The last row takes all that are left.
  function drawOtherSteps(box) {
    const others = box.steps.filter((step) => step !== box.step);
    return others.slice(0, box.step_rows).map((step, row) => {
      const some = row === box.step_rows - 1 ? others.slice(row) : [step];
      const y = middleOfRow(box, box.nodes.length + row);
      const element = svg("g", { class: "other-step" },
        svg("rect", { x: 4, y: y - plan.row_height / 2, width: box.width - 8, height: plan.row_height, rx: 4 }),
        svg("text", { x: 10, y }, `+ ${some.length > 1 ? counted(some) : titleOf(step)}`),
        svg("text", { class: "aside cost", x: box.width - 12, y }, costOf(some)));
      element.addEventListener("click", (event) => {
        event.stopPropagation();
        select(box, step);
      });
      for (const each of some) each.element = element;
      return element;
    });
  }

  function drawNode(box, node, row) {
    const y = middleOfRow(box, row);
    const [op, name] = node.labels;
    const isRefused = refusalsOf(box).some((refusal) => refusal.node === node.name);
    node.element = svg("g", { class: "node" },
      svg("title", {}, `${node.name} (${node.op})`),
      node.reads_previous && svg("path", { class: "mark", d: `M14 ${y}v${-plan.row_height}` }),
      svg("circle", { class: "mark", cx: 14, cy: y, r: 2.5 }),
      svg("text", { x: 25, y }, op),
      svg("text", { class: "aside", x: box.width - 12, y }, name),
      isRefused && svg("g", { class: "badge", transform: `translate(${box.width} ${y})` },
        svg("circle", { r: 8 }), svg("text", {}, "!")));
    return node.element;
  }

  function drawBox(box) {
    const { width, height } = box;
    box.element = svg("g", {
      id: `box-${box.place}`, class: "box", role: "option", "aria-label": box.name,
      "data-tone": box.tone, "data-kind": box.kind, transform: `translate(${box.x} ${box.y})`,
    },
      svg("rect", { class: "halo", x: -4, y: -4, width: width + 8, height: height + 8, rx: RADIUS + 4 }),
      svg("rect", { class: "frame", width, height, rx: box.tone === "end" ? 2 * RADIUS : RADIUS }),
      box.step && drawHeading(box),
      box.nodes.map((node, row) => drawNode(box, node, row)),
      drawOtherSteps(box),
      drawTags(box));
    box.element.addEventListener("click", () => select(box));
    return box.element;
  }

  function drawEdge(edge) {
    const [start, ...rest] = edge.points;
    return (edge.element = svg("path", { class: "edge", d: `M${start}C${rest.join(" ")}` }));
  }

  function drawLegend() {
    const present = new Set([...boxes, ...steps].map((each) => each.tone));
    filled(byId("legend"), {}, [
      Object.entries(TONES).filter(([tone]) => present.has(tone)).map(([tone, text]) =>
        html("li", {}, html("span", { class: "swatch", "data-tone": tone }), text)),
      plan.refusals.length && html("li", {}, html("span", { class: "alert" }, "!"), "fusion refused"),
    ]);
  }

  const outline = [
    ...boxes.flatMap(({ x, y, width, height }) => [[x, y], [x + width, y + height]]),
    ...edges.flatMap((edge) => edge.points),
  ];
  const [xs, ys] = [0, 1].map((axis) => outline.map((point) => point[axis]));
  const whole = { x: smallest(xs), y: smallest(ys) };
  Object.assign(whole, { width: largest(xs) - whole.x, height: largest(ys) - whole.y });
  const mapWindow = svg("rect", { class: "window" });

  const room = () => canvas.getBoundingClientRect();
  const scaleToFit = (side) => Math.max(room()[side] - 2 * MARGIN, 1) / whole[side];
  const farthest = () => Math.min(scaleToFit("width"), scaleToFit("height"), 1);

  function show() {
    const { width, height } = room(), { scale } = view;
    // Some of the graph always stays in sight.
    view.x = clamp(view.x, 2 * MARGIN - (whole.x + whole.width) * scale, width - 2 * MARGIN - whole.x * scale);
    view.y = clamp(view.y, 2 * MARGIN - (whole.y + whole.height) * scale, height - 2 * MARGIN - whole.y * scale);
    scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${scale})`);
    canvas.classList.toggle("far", scale < TEXT_VANISHES);
    const x = Math.max(-view.x / scale, whole.x), y = Math.max(-view.y / scale, whole.y);
    filled(mapWindow, {
      x, y,
      width: Math.max(Math.min((width - view.x) / scale, whole.x + whole.width) - x, 0),
      height: Math.max(Math.min((height - view.y) / scale, whole.y + whole.height) - y, 0),
    }, []);
  }

  function centreOn({ x, y, width = 0, height = 0 }, scale) {
    view.scale = scale;
    view.x = room().width / 2 - (x + width / 2) * scale;
    view.y = room().height / 2 - (y + height / 2) * scale;
    show();
  }

  function pan(dx, dy) {
    view.x += dx;
    view.y += dy;
    show();
  }

  function zoomAt(factor, x, y) {
    const change = clamp(view.scale * factor, farthest(), CLOSEST) / view.scale;
    view.scale *= change;
    pan((x - view.x) * (1 - change), (y - view.y) * (1 - change));
  }

  // Where a box starts and ends on the screen, and how much room there is: across, then down.
  const extentsOf = (box) => [["x", "width"], ["y", "height"]].map(([axis, side]) => {
    const start = view[axis] + box[axis] * view.scale;
    return { start, end: start + box[side] * view.scale, limit: room()[side] };
  });

  // The chosen box stays in sight, unless the reader has moved away from it.
  function zoom(factor) {
    if (!chosen || extentsOf(chosen).some(({ start, end, limit }) => end < 0 || start > limit)) {
      return zoomAt(factor, room().width / 2, room().height / 2);
    }
    zoomAt(factor, ...extentsOf(chosen).map(({ start, end }) => (start + end) / 2));
    pan(...extentsOf(chosen).map(({ start, end, limit }) => {
      const margin = Math.min(MARGIN, (limit - (end - start)) / 2); // Below 0, it centres a box that cannot fit.
      return clamp(0, margin - start, limit - margin - end);
    }));
  }

  function reveal(box) {
    const inSight = extentsOf(box).every(({ start, end, limit }) => start >= 0 && end <= limit);
    if (view.scale < READABLE) centreOn(box, 1);
    else if (!inSight) centreOn(box, view.scale);
  }

  // The top of the graph at a size that can be read, however large the whole is.
  function open() {
    const scale = clamp(scaleToFit("width"), READABLE, 1);
    const first = boxes.filter((box) => box.step).sort((a, b) => a.y - b.y)[0] ?? boxes[0];
    const fitsAcross = scaleToFit("width") >= READABLE;
    centreOn(fitsAcross ? whole : first, scale);
    if (fitsAcross && scaleToFit("height") >= scale) return;
    const top = fitsAcross ? whole.y : Math.max(whole.y, first.y - room().height / 3);
    pan(0, MARGIN - top * scale - view.y);
  }

  function onDrag(element, move) {
    element.addEventListener("pointermove", (event) => {
      if (event.buttons === 1 && element.hasPointerCapture(event.pointerId)) move(event);
    });
  }

  function listenToCanvas() {
    let last = null;
    canvas.addEventListener("pointerdown", (event) => (last = event));
    canvas.addEventListener("pointermove", (event) => {
      // Capturing at once would take the click away from the box.
      if (event.buttons === 1 && last && Math.hypot(event.x - last.x, event.y - last.y) > DRAG_STARTS) {
        canvas.setPointerCapture(event.pointerId);
      }
    });
    window.addEventListener("pointerup", () => (last = null));
    onDrag(canvas, (event) => {
      if (last) pan(event.x - last.x, event.y - last.y);
      last = event;
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : plan.row_height;
      if (!event.ctrlKey && !event.metaKey) return pan(-event.deltaX * pixels, -event.deltaY * pixels);
      zoomAt(Math.exp(-clamp(event.deltaY * pixels, -30, 30) / 100), event.x - room().x, event.y - room().y);
    }, { passive: false });
  }

  function moveByKey(event) {
    const box = itemAfterKey(event, boxes, chosen);
    if (box) {
      select(box);
      canvas.focus();
    }
    if (event.key === "ArrowLeft") pan(4 * MARGIN, 0);
    if (event.key === "ArrowRight") pan(-4 * MARGIN, 0);
  }

  function listenToMap() {
    function jump(event) {
      const point = new DOMPoint(event.x, event.y).matrixTransform(map.getScreenCTM().inverse());
      centreOn(point, Math.max(view.scale, READABLE));
    }
    map.addEventListener("pointerdown", (event) => {
      map.setPointerCapture(event.pointerId);
      jump(event);
    });
    onDrag(map, jump);
  }

  function start() {
    filled(scene, {}, [edges.map(drawEdge), boxes.map(drawBox)]);
    filled(map, { viewBox: `${whole.x} ${whole.y} ${whole.width} ${whole.height}` }, [
      boxes.map((box) => {
        const { x, y, width, height } = box;
        return (box.speck = svg("rect", { x, y, width, height, "data-tone": box.tone }));
      }),
      mapWindow,
    ]);
    if (farthest() === 1) map.remove();
    drawLegend();
    open();
    listenToCanvas();
    listenToMap();
    new ResizeObserver(show).observe(byId("stage"));
    onSelect(({ box, step, node }) => {
      chosen?.speck.classList.remove("selected");
      box?.speck.classList.add("selected");
      chosen = box;
      scene.querySelector(".pointed")?.classList.remove("pointed");
      (node ?? step)?.element?.classList.add("pointed");
      markChosen(canvas, box?.element);
      for (const edge of edges) edge.element.classList.toggle("selected", edge.tail === box || edge.head === box);
      if (box) reveal(box);
    });
  }

  return { start, zoom, moveByKey, fit: () => centreOn(whole, farthest()) };
})();

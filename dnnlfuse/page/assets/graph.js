// The graph, its map and its legend, and moving about in them.

const graph = (() => {
  const MARGIN = 24, BAND = 24, RADIUS = 7;
  const READABLE = 0.7, TEXT_VANISHES = 0.3, CLOSEST = 3, DRAG_STARTS = 4;
  const canvas = byId("graph"), scene = byId("scene"), map = byId("map");
  const view = { x: 0, y: 0, scale: 1 };
  let chosen = null;

  function drawHeading({ step, steps, width }) {
    const time = sum(steps.filter((each) => each.nodes.length).map((each) => each.milliseconds));
    const corner = (dx, dy) => `a${RADIUS - 1} ${RADIUS - 1} 0 0 1 ${dx * (RADIUS - 1)} ${dy * (RADIUS - 1)}`;
    const isView = step.tone === "view";
    return [
      svg("path", { class: "band", d: `M1 ${BAND}V${RADIUS}${corner(1, -1)}H${width - RADIUS}${corner(1, 1)}V${BAND}z` }),
      svg("text", { class: "title", x: 10, y: 13 }, `${step.op.slice(0, 14)} · ${isView ? "view" : step.precision}`),
      !isView && isKnown(step.milliseconds) &&
        svg("text", { class: "aside", x: width - 12, y: 13 }, duration(time)),
    ];
  }

  function drawNode(box, node, row) {
    const y = box.height - 4 - (box.nodes.length - row - 0.5) * plan.row_height;
    const [op, name] = node.labels;
    const isRefused = refusalsOf(box).some((refusal) => refusal.node === node.name);
    return svg("g", { class: "node" },
      svg("title", {}, `${node.name} (${node.op})`),
      node.reads_previous && svg("path", { class: "mark", d: `M14 ${y}v${-plan.row_height}` }),
      svg("circle", { class: "mark", cx: 14, cy: y, r: 2.5 }),
      svg("text", { x: 25, y }, op),
      svg("text", { class: "aside", x: box.width - 12, y }, name),
      isRefused && svg("g", { class: "badge", transform: `translate(${box.width} ${y})` },
        svg("circle", { r: 8 }), svg("text", {}, "!")));
  }

  function drawBox(box) {
    const { width, height } = box;
    box.element = svg("g", {
      id: `box-${box.place}`, class: "box", role: "option", "aria-label": box.name,
      "data-tone": box.tone, "data-kind": box.kind, transform: `translate(${box.x} ${box.y})`,
    },
      svg("rect", { class: "halo", x: -4, y: -4, width: width + 8, height: height + 8, rx: RADIUS + 4 }),
      svg("rect", { class: "frame", width, height, rx: box.tone === "end" ? height / 2 : RADIUS }),
      box.step && drawHeading(box),
      box.nodes.map((node, row) => drawNode(box, node, row)));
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

  function zoom(factor, x = room().width / 2, y = room().height / 2) {
    const change = clamp(view.scale * factor, farthest(), CLOSEST) / view.scale;
    view.scale *= change;
    pan((x - view.x) * (1 - change), (y - view.y) * (1 - change));
  }

  function reveal(box) {
    const left = view.x + box.x * view.scale, top = view.y + box.y * view.scale;
    const inSight = left >= 0 && left + box.width * view.scale <= room().width &&
      top >= 0 && top + box.height * view.scale <= room().height;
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
      zoom(Math.exp(-clamp(event.deltaY * pixels, -30, 30) / 100), event.x - room().x, event.y - room().y);
    }, { passive: false });
    canvas.addEventListener("keydown", (event) => {
      const box = itemAfterKey(event, boxes, chosen);
      if (box) select(box);
      if (event.key === "ArrowLeft") pan(4 * MARGIN, 0);
      if (event.key === "ArrowRight") pan(-4 * MARGIN, 0);
    });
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
    onSelect(({ box }) => {
      chosen = box;
      markChosen(canvas, box?.element);
      for (const edge of edges) edge.element.classList.toggle("selected", edge.tail === box || edge.head === box);
      if (box) reveal(box);
    });
  }

  return { start, zoom, fit: () => centreOn(whole, farthest()) };
})();

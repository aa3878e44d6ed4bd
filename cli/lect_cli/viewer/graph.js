// Draws the graphs, and moves about in them. Text from a model only ever becomes a text node.

const data = JSON.parse(document.getElementById("data").textContent);
const viewport = document.getElementById("viewport");
const extent = document.getElementById("extent");
const MARGIN = 28;
const READABLE = 0.7;
const longest = data.steps.reduce((most, step) => Math.max(most, step.cost?.seconds ?? 0), 0);

let shown = null;
let zoom = 1;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null));
  return made;
}

function svgElement(tag) {
  return document.createElementNS("http://www.w3.org/2000/svg", tag);
}

// Hues a golden angle apart keep neighbouring kernels distinct.
function hueOf(card) {
  return (265 + card.steps[0] * 137.5) % 360;
}

function tinted(made, card) {
  if (card.steps.length) {
    made.style.setProperty("--hue", hueOf(card));
    made.style.setProperty("--chroma", 0.15);
  }
  return made;
}

function costOf(card) {
  return card.kind === "step" ? data.steps[card.steps[0]].cost : null;
}

function barLength(cost) {
  return `${(100 * cost.seconds) / longest}%`;
}

function drawCard(card, width) {
  const cost = costOf(card);
  const badge = card.kind === "op" && card.steps.length ? `K${card.steps[0] + 1}` : cost?.time;
  const made = element(
    "div",
    { className: `card ${card.kind}`, title: [card.name || card.title, card.type].join("\n"), card },
    element("div", { className: "head" }, element("b", {}, card.title),
      badge ? element("span", { className: "badge" }, badge) : null),
    ...card.lines.map((line) => element("div", { className: "line" }, line)),
    element("div", { className: "type" }, card.type),
    cost && element("div", { className: "bar", style: `width: ${barLength(cost)}` }),
  );
  const [x, y] = card.place;
  made.style.cssText = `left: ${x - width / 2}px; top: ${y}px; width: ${width}px; height: ${card.height}px`;
  return tinted(made, card);
}

// Straight down through each row, and a curve in each gap between two.
function drawEdge(source, user, route) {
  const start = [source.place[0], source.place[1] + source.height];
  const points = route ?? [start, user.place];
  let steps = `M${start}`;
  for (let at = 0; at < points.length; at += 2) {
    const [[x0, y0], [x1, y1]] = points.slice(at, at + 2);
    steps += `V${y0}C${x0},${(y0 + y1) / 2} ${x1},${(y0 + y1) / 2} ${x1},${y1}`;
  }
  const path = svgElement("path");
  path.setAttribute("d", steps);
  path.classList.toggle("far", !route);
  return path;
}

// An edge that is too long to draw leaves a stub at each end.
function drawStubs(source, user, width) {
  const path = svgElement("path");
  const ring = "a3,3 0 1 0 0.01,0";
  path.setAttribute("d",
    `M${source.place[0] + width / 3},${source.place[1] + source.height}v6${ring}` +
    `M${user.place[0] + width / 3},${user.place[1]}v-6m0,-6${ring}`);
  return path;
}

function draw(graph) {
  const wires = svgElement("svg");
  graph.drawing = element("div", { className: "drawing" }, wires);
  for (const card of graph.cards) {
    card.paths = [];
    card.element = graph.drawing.appendChild(drawCard(card, graph.cardWidth));
  }
  for (const [from, to, route] of graph.edges) {
    const [source, user] = [graph.cards[from], graph.cards[to]];
    const path = wires.appendChild(drawEdge(source, user, route));
    if (!route) wires.append(drawStubs(source, user, graph.cardWidth));
    source.paths.push(path);
    user.paths.push(path);
  }
}

// Each graph keeps its place. It opens at its top, or whole if that is readable.
function showGraph(graph) {
  if (shown) shown.place = [zoom, viewport.scrollLeft, viewport.scrollTop];
  if (!graph.drawing) draw(graph);
  shown = graph;
  extent.replaceChildren(graph.drawing);
  zoom = graph.place?.[0] ?? (fittingZoom() > READABLE ? fittingZoom() : 1);
  resize();
  if (graph.place) viewport.scrollTo(...graph.place.slice(1));
  else centre(graph.cards.reduce((best, card) => (card.place[1] < best.place[1] ? card : best), graph.cards[0]));
}

function resize() {
  extent.style.width = `${(shown.width + 2 * MARGIN) * zoom}px`;
  extent.style.height = `${(shown.height + 2 * MARGIN) * zoom}px`;
  shown.drawing.style.transform = `scale(${zoom}) translate(${MARGIN}px, ${MARGIN}px)`;
  requestAnimationFrame(drawMap);
}

// The point of the graph at (x, y) in the window stays there.
function zoomTo(wanted, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const before = extent.getBoundingClientRect();
  const factor = Math.min(2.5, Math.max(Math.min(0.05, fittingZoom()), wanted)) / zoom;
  zoom *= factor;
  resize();
  const after = extent.getBoundingClientRect();
  viewport.scrollBy(after.left + (x - before.left) * factor - x, after.top + (y - before.top) * factor - y);
}

function fittingZoom() {
  const room = (client, size) => (client - 1) / (size + 2 * MARGIN);
  return Math.min(1, room(viewport.offsetWidth, shown.width), room(viewport.offsetHeight, shown.height));
}

function centre(card) {
  card?.element.scrollIntoView({ block: "center", inline: "center" });
}

function highlight(selected) {
  for (const marked of extent.querySelectorAll(".related, .selected")) {
    marked.classList.remove("related", "selected");
  }
  if (!selected) return;
  selected.element.classList.add("selected");
  for (const path of selected.paths) path.classList.add("related");
  for (const card of relatives(selected, shown)) card.element.classList.add("related");
}

// The cards of a graph that share a kernel with this one.
function relatives(card, graph) {
  return graph.cards.filter((other) => other.steps.some((step) => card.steps.includes(step)));
}

let dragged = 0;
viewport.onpointerdown = () => { dragged = 0; };
viewport.onpointermove = (event) => {
  if (event.buttons !== 1 || event.pointerType !== "mouse") return;
  dragged += Math.hypot(event.movementX, event.movementY);
  viewport.scrollBy(-event.movementX, -event.movementY);
};
viewport.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomTo(zoom * Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100), event.clientX, event.clientY);
}, { passive: false });
document.getElementById("zoom-in").onclick = () => zoomTo(zoom * 1.25);
document.getElementById("zoom-out").onclick = () => zoomTo(zoom / 1.25);
document.getElementById("zoom-fit").onclick = () => zoomTo(fittingZoom());

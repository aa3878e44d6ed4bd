// The selection, and the panel that tells of it or of a search. This follows the other scripts.

const panel = document.getElementById("panel");
const search = document.getElementById("search");
const stepCards = kernels?.cards.filter((card) => card.kind === "step") ?? [];
const MOST_ROWS = 200;

let anchor = null; // What was last picked. Changing tabs finds its counterparts.
let language = null;

function innerCards(graph) {
  return graph.cards.filter((card) => card.kind === "op" || card.kind === "step");
}

function section(title, rows) {
  return rows.length ? [element("h3", {}, title), ...firstOf(rows)] : [];
}

function firstOf(rows) {
  if (rows.length <= MOST_ROWS) return rows;
  const onclick = () => more.replaceWith(...firstOf(rows.slice(MOST_ROWS)));
  const more = element("button", { className: "more", onclick }, `Show more of ${rows.length - MOST_ROWS}`);
  return [...rows.slice(0, MOST_ROWS), more];
}

function figures(pairs) {
  const boxes = pairs.map(([label, value]) => element("div", {}, element("b", {}, value), label));
  return element("div", { className: "figures" }, ...boxes);
}

function fact(label, text) {
  return element("div", { className: "row" }, element("code", {}, label), element("span", {}, text));
}

function link(card, label = card.title, text = card.name || card.lines.join(", ") || card.type) {
  const cost = costOf(card);
  const row = element(
    "button",
    { className: "row", title: text, onclick: () => goTo(card) },
    element("span", {}, label),
    element("span", { className: text.includes("/") ? "path" : "" }, element("bdi", {}, text)),
    cost && element("code", {}, cost.time),
  );
  if (cost) row.style.setProperty("--share", barLength(cost));
  return tinted(row, card);
}

function links(title, cards) {
  return section(title, cards.map((card) => link(card)));
}

function overview() {
  const counts = [["ops", model], ["after passes", optimised], ["kernels", kernels]]
    .filter(([, graph]) => graph)
    .map(([label, graph]) => [label, innerCards(graph).length.toLocaleString("en")]);
  const order = data.time ? (a, b) => costOf(b).seconds - costOf(a).seconds : () => 0;
  return [
    element("h2", {}, "Overview"),
    element("p", {}, "Neighbours of one colour run as one kernel."),
    figures(data.time ? [...counts, ["in all", data.time]] : counts),
    ...timedOn(),
    ...links("Inputs and outputs", shown.cards.filter((card) => ["input", "output"].includes(card.kind))),
    ...section("Sizes", Object.entries(data.letters).map(([name, letter]) => fact(letter, name))),
    ...links(data.time ? "Kernels, slowest first" : "Kernels", stepCards.toSorted(order)),
  ];
}

function timedOn() {
  return section("Timed on", data.shapes.map(([name, shape]) => fact(`[${shape.join(", ")}]`, name)));
}

function costFigures(cost) {
  const rate = (amount) => (cost.seconds ? Number((amount / cost.seconds / 1e9).toPrecision(3)) : "-");
  const runs = cost.runs === 1 ? "time" : `time of ${cost.runs} runs`;
  return [
    figures([[runs, cost.time], ["GFLOP/s", rate(cost.flops)], ["GB/s", rate(cost.bytes)]]),
    element("p", {}, `The median of ${cost.calls} calls. Half of them took ${cost.spread}.`),
    ...timedOn(),
  ];
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function tabs(holder, names, current, choose, label = (name) => [name]) {
  holder.replaceChildren(...names.map((name) =>
    element("button", { ariaPressed: name === current, onclick: () => choose(name) }, ...label(name))));
}

function code(card) {
  const kernel = data.steps[card.steps[0]]?.kernel;
  if (!kernel) return [];
  const [choices, text] = [element("div", { className: "tabs" }), element("pre", {})];
  unpack(data.listings[kernel]).then((listings) => {
    const show = (name) => {
      language = name;
      text.textContent = listings[name];
      tabs(choices, Object.keys(listings), name, show);
    };
    show(language ?? Object.keys(listings).at(-1));
  });
  return [element("h3", {}, `Code of kernel ${card.steps[0] + 1}`), choices, text];
}

function fateOf(card) {
  const isRemoved = modelOps.includes(card) && !counterpart(card, optimised);
  return isRemoved ? "The passes removed it: it is constant, unused or without effect." : "No kernel runs for it in a call.";
}

function details(card) {
  const operands = card.operands.map(({ type, note, card: source }) => {
    const from = shown.cards[source];
    return from ? link(from, element("code", {}, type), note || from.title) : fact(type, note);
  });
  const users = shown.edges.filter(([from]) => shown.cards[from] === card).map(([, to]) => shown.cards[to]);
  const dataflow = [
    ...section("Operands", operands),
    ...section("Results", card.results.map(({ type, note }) => fact(type, note))),
    ...links("Used by", users),
  ];
  const heading = tinted(element("h2", { className: card.steps.length ? "tinted" : "" }, card.title), card);
  if (card.kind !== "step") {
    return [
      heading,
      element("p", {}, card.name || card.kind),
      ...(card.kind === "op" && kernels && !card.steps.length ? [element("p", {}, fateOf(card))] : []),
      ...links("Runs in", card.steps.map((step) => stepCards[step])),
      ...links("Stands for", modelOps.includes(card) ? [] : card.origins.map((at) => modelOps[at])),
      ...section("Attributes", Object.entries(card.attributes).map((entry) => fact(...entry))),
      ...dataflow,
      ...code(card),
    ];
  }
  const cost = costOf(card);
  return [
    heading,
    ...(cost ? costFigures(cost) : []),
    ...links("Ops of the model", relatives(card, model)),
    ...code(card),
    ...links("Ops after passes", relatives(card, optimised)),
    ...dataflow,
  ];
}

function found(query) {
  const { cards, removed, folded } = lookUp(query);
  const count = cards.length + removed.length + folded.length;
  return [
    element("h2", {}, `${count.toLocaleString("en")} found`),
    ...(count ? [] : [element("p", {}, "No node, op, weight, value or type has this in its name.")]),
    ...links(shown.name, cards),
    ...links("In the model, but removed or without a kernel", removed),
    ...section("Became constants or sizes when the file was read", folded.map(([name, type]) => fact(type, name))),
  ];
}

function fill(children) {
  panel.replaceChildren(...children);
  panel.scrollTop = 0;
}

function select(card) {
  highlight(card);
  const query = search.value.trim().toLowerCase();
  fill(card ? details(card) : query ? found(query) : overview());
}

function open(graph) {
  showGraph(graph);
  const label = (each) => [each.name, element("small", {}, innerCards(each).length)];
  tabs(document.getElementById("tabs"), data.graphs, graph, switchTo, label);
}

function reveal(card) {
  open(data.graphs.find((graph) => graph.cards.includes(card)));
  select(card);
  if (zoom < READABLE) zoomTo(1);
  centre(card);
}

function goTo(card) {
  reveal((anchor = card));
}

// Of the cards that stand for the same ops of the model, the one that does the most of their work.
function counterpart(card, graph) {
  if (graph.cards.includes(card)) return card;
  if (["input", "output"].includes(card.kind)) {
    return graph.cards.find((other) => other.kind === card.kind && other.title === card.title);
  }
  const shares = (other) => other.origins.some((at) => card.origins.includes(at));
  const likeness = (other) => [other.title === card.title, other.steps.some((at) => card.steps.includes(at)),
    costOf(other)?.flops ?? 0, other.operands.length, other.steps[0] ?? 0];
  const order = (a, b) => likeness(b).map((value, at) => value - likeness(a)[at]).find(Boolean) ?? 0;
  return graph.cards.filter(shares).sort(order)[0];
}

function switchTo(graph) {
  const card = anchor && counterpart(anchor, graph);
  if (card) return reveal(card);
  open(graph);
  select(null);
}

viewport.onclick = (event) => {
  if (dragged < 4) select((anchor = event.target.closest(".card")?.card ?? null));
};
search.oninput = () => select((anchor = null));
document.onkeydown = (event) => {
  if (event.key === "Escape") {
    select((anchor = null));
  } else if (event.key === "Enter" && event.target === search) {
    select(null);
    panel.querySelector("button")?.click();
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
  }
};

switchTo(model);

// The selection, the search, and the panel that tells of either. This follows graph.js.

const panel = document.getElementById("panel");
const search = document.getElementById("search");
const [model, optimised, kernels] = data.graphs;
const stepCards = kernels?.cards.filter((card) => card.kind === "step") ?? [];
const MOST_ROWS = 200;

let selected = null;
let language = null;

function innerCards(graph) {
  return graph.cards.filter((card) => card.kind === "op" || card.kind === "step");
}

function section(title, rows) {
  const more = rows.length > MOST_ROWS ? [element("p", {}, `and ${rows.length - MOST_ROWS} more`)] : [];
  return rows.length ? [element("h3", {}, title), ...rows.slice(0, MOST_ROWS), ...more] : [];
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
    ...links("Inputs and outputs", shown.cards.filter((card) => ["input", "output"].includes(card.kind))),
    ...section("Sizes", Object.entries(data.letters).map(([name, letter]) => fact(letter, name))),
    ...links(data.time ? "Kernels, slowest first" : "Kernels", stepCards.toSorted(order)),
  ];
}

function costFigures(cost) {
  const rate = (amount) => (cost.seconds ? Number((amount / cost.seconds / 1e9).toPrecision(3)) : "-");
  const runs = cost.runs === 1 ? "time" : `time of ${cost.runs} runs`;
  return figures([[runs, cost.time], ["GFLOP/s", rate(cost.flops)], ["GB/s", rate(cost.bytes)]]);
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
      ...links("Runs in", card.steps.map((step) => stepCards[step])),
      ...section("Attributes", Object.entries(card.attributes).map((entry) => fact(...entry))),
      ...dataflow,
      ...code(card),
    ];
  }
  const cost = costOf(card);
  return [
    heading,
    ...(cost ? [costFigures(cost)] : []),
    ...links("Ops of the model", relatives(card, model)),
    ...code(card),
    ...links("Ops after passes", relatives(card, optimised)),
    ...dataflow,
  ];
}

function found(query) {
  const texts = (card) => [card.title, card.name, card.type, ...card.lines, ...card.results.flatMap(Object.values)];
  const cards = shown.cards.filter((card) => texts(card).some((text) => text.toLowerCase().includes(query)));
  return [element("h2", {}, `${cards.length.toLocaleString("en")} found`), ...links(shown.name, cards)];
}

function fill(children) {
  panel.replaceChildren(...children);
  panel.scrollTop = 0;
}

function select(card) {
  selected = card;
  highlight(card);
  const query = search.value.trim().toLowerCase();
  fill(card ? details(card) : query ? found(query) : overview());
}

function open(graph) {
  showGraph(graph);
  const label = (each) => [each.name, element("small", {}, innerCards(each).length)];
  tabs(document.getElementById("tabs"), data.graphs, graph, switchTo, label);
}

function goTo(card) {
  open(data.graphs.find((graph) => graph.cards.includes(card)));
  select(card);
  centre(card);
}

// The selection carries over to its counterpart. Without one, a graph opens at its top.
function switchTo(graph) {
  const near = selected ? relatives(selected, graph) : [];
  const counterpart = near.find((card) => card.name === selected.name) ?? near[0];
  if (counterpart) return goTo(counterpart);
  open(graph);
  zoomTo(fittingZoom() > 0.7 ? fittingZoom() : 1);
  select(null);
  centre(graph.cards.reduce((best, card) => (card.place[1] < best.place[1] ? card : best), graph.cards[0]));
}

viewport.onclick = (event) => {
  if (dragged < 4) select(event.target.closest(".card")?.card ?? null);
};
search.oninput = () => select(null);
document.onkeydown = (event) => {
  if (event.key === "Escape") {
    select(null);
  } else if (event.key === "Enter" && event.target === search) {
    select(null);
    panel.querySelector("button")?.click();
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
  }
};

switchTo(model);

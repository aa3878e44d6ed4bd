// What a query finds: cards of the graph that is shown, and what only the model has.

const [model, optimised, kernels] = data.graphs;
const modelOps = model.cards.filter((card) => card.kind === "op");
const typesByName = Map.groupBy(data.nodes, ([name]) => name);

function ownTexts(card) {
  const values = [...card.results, ...card.operands.filter((operand) => operand.card == null)];
  const types = (typesByName.get(card.name) ?? []).map(([, type]) => type);
  return [card.title, card.name, card.type, ...card.lines, ...types, ...values.flatMap((v) => [v.type, ...v.names])];
}

// 0 is a whole text, 1 a whole part of a path, 2 anything else, and 3 no match.
function rank(texts, query) {
  const matches = texts.map((text) => text.toLowerCase()).filter((text) => text.includes(query));
  if (matches.includes(query)) return 0;
  return matches.some((text) => text.split(/[/.]/).includes(query)) ? 1 : matches.length ? 2 : 3;
}

function best(items, textsOf, query) {
  const ranked = items.map((item) => [rank(textsOf(item), query), item]);
  return ranked.filter(([place]) => place < 3).sort(([a], [b]) => a - b).map(([, item]) => item);
}

function lookUp(query) {
  const withOrigins = (card) => [card, ...card.origins.map((at) => modelOps[at])].flatMap(ownTexts);
  const present = new Set(shown.cards.flatMap((card) => card.origins));
  const known = new Set(model.cards.flatMap(ownTexts));
  return {
    cards: best(shown.cards, withOrigins, query),
    removed: best(modelOps.filter((_, at) => !present.has(at)), ownTexts, query),
    folded: best(data.nodes.filter(([name]) => !known.has(name)), (node) => node, query),
  };
}

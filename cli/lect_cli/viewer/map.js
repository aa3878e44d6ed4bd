// The whole graph in a strip, with the part that is in sight. A click or a drag moves there.

const map = document.getElementById("map");
const LABEL_HEIGHT = 13;

// The repeated part of a model that a name lies in, such as "layer.3" of /encoder/layer.3/output.
function layerOf(card) {
  return modelOps[card.origins[0]]?.name.match(/[A-Za-z_]+[./]?\d+(?=[./])/)?.[0];
}

function drawMap() {
  const [width, height] = [map.clientWidth, map.clientHeight];
  [map.width, map.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = map.getContext("2d");
  const ink = getComputedStyle(map).color;
  const across = (width / 2 - 8) / (shown.width || 1);
  const down = height / (shown.height + 2 * MARGIN);
  const layers = new Map();
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const card of shown.cards) {
    const [x, y] = [4 + (card.place[0] - shown.cardWidth / 2) * across, (card.place[1] + MARGIN) * down];
    pen.fillStyle = card.steps.length ? `oklch(0.68 0.15 ${hueOf(card)})` : ink;
    pen.fillRect(x, y, Math.max(1, shown.cardWidth * across), Math.max(1, card.height * down));
    const layer = layerOf(card);
    if (layer) (layers.get(layer) ?? layers.set(layer, []).get(layer)).push(y);
  }
  const middles = [...layers].map(([name, ys]) => [ys.sort((a, b) => a - b)[ys.length >> 1], name]);
  let free = 0;
  pen.fillStyle = ink;
  pen.font = "11px system-ui";
  for (const [y, name] of middles.sort(([a], [b]) => a - b)) {
    if (y < free) continue;
    pen.fillText(name, width / 2 + 2, y, width / 2 - 4);
    free = y + LABEL_HEIGHT;
  }
  const scale = height / viewport.scrollHeight;
  const sight = [1, viewport.scrollTop * scale, width - 2, Math.max(3, viewport.clientHeight * scale)];
  pen.strokeStyle = ink;
  pen.strokeRect(...sight);
  pen.globalAlpha = 0.12;
  pen.fillRect(...sight);
}

map.onpointerdown = map.onpointermove = (event) => {
  if (event.buttons !== 1) return;
  const y = (event.offsetY / map.clientHeight) * (shown.height + 2 * MARGIN) - MARGIN;
  const distance = (card) => Math.abs(card.place[1] - y);
  if (zoom < READABLE) zoomTo(1);
  centre(shown.cards.reduce((best, card) => (distance(card) < distance(best) ? card : best), shown.cards[0]));
};
viewport.onscroll = window.onresize = () => requestAnimationFrame(drawMap);

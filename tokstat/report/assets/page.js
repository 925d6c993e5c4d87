"use strict";

const byId = (id) => document.getElementById(id);
const { lengths, counts } = JSON.parse(byId("data").textContent);
const [explorer, slider, field] = ["explorer", "slider", "limit"].map(byId);
const [logLengths, logCounts] = ["log-lengths", "log-counts"].map(byId);
const MARGIN = { left: 44, right: 16, top: 10, bottom: 24 };

// The samples and tokens of the first i lengths.
const [samplesUpTo, tokensUpTo] = [[0], [0]];
lengths.forEach((length, i) => {
  samplesUpTo.push(samplesUpTo[i] + counts[i]);
  tokensUpTo.push(tokensUpTo[i] + counts[i] * length);
});
const [samples, tokens, longest] = [samplesUpTo.at(-1), tokensUpTo.at(-1), Math.max(lengths.at(-1), 2)];
let limit = Math.max(Number(explorer.dataset.limit), 1);

function kept(most) {
  let [low, high] = [0, lengths.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lengths[middle] <= most) low = middle + 1;
    else high = middle;
  }
  const [whole, dropping] = [samplesUpTo[low], tokensUpTo[low]];
  return { whole, dropping, truncating: dropping + (samples - whole) * most };
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const range = (count) => Array.from({ length: count }, (_, i) => i);
const powerOfTwo = (least) => 2 ** Math.max(Math.ceil(Math.log2(least)), 0);
const number = (value) => value.toLocaleString("en-US");
const compact = new Intl.NumberFormat("en-US", { notation: "compact" }).format;
const plotWidth = () => Math.max(byId("curve").clientWidth - MARGIN.left - MARGIN.right, 1);

function lengthLabel(value) {
  if (value >= 2 ** 20 && value % 2 ** 20 === 0) return `${value / 2 ** 20}M`;
  return value >= 1024 && value % 1024 === 0 ? `${value / 1024}K` : number(value);
}

// Only nothing reads 0%, and only all reads 100%.
function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 100;
  if (share === 0 || share === 100) return `${share}%`;
  return share < 0.1 ? "<0.1%" : share > 99.9 ? ">99.9%" : `${share.toFixed(1)}%`;
}

// `place` takes a length to 0..1, and `at` takes it back. `edges` bound the histogram's bins.
function lengthAxis(width) {
  const [mostTicks, mostBins] = [Math.max(width / 64, 2), Math.max(width / 9, 8)];
  if (logLengths.checked) {
    const low = Math.floor(Math.log2(Math.max(lengths[0] - 1, 1)));
    const octaves = Math.log2(powerOfTwo(longest)) - low;
    const at = (share) => 2 ** (low + share * octaves);
    const [stride, perOctave] = [Math.ceil(octaves / mostTicks), powerOfTwo(mostBins / octaves / 2)];
    const edges = range(octaves * perOctave + 1).map((i) => Math.round(2 ** (low + i / perOctave)));
    return {
      at,
      place: (length) => (Math.log2(length) - low) / octaves,
      ticks: range(Math.floor(octaves / stride) + 1).map((i) => 2 ** (low + i * stride)),
      edges: [...new Set(edges)],
    };
  }
  const [stride, bin] = [powerOfTwo(longest / mostTicks), powerOfTwo(longest / mostBins)];
  const end = Math.ceil(longest / stride) * stride;
  return {
    at: (share) => share * end,
    place: (length) => length / end,
    ticks: range(end / stride + 1).map((i) => i * stride),
    edges: range(end / bin + 1).map((i) => i * bin),
  };
}

function countAxis(most) {
  if (logCounts.checked) {
    // The floor lies below 1, so that a single sample has a bar.
    const decades = Math.max(Math.ceil(Math.log10(most)), 1);
    const place = (count) => (Math.log10(count) + 0.3) / (decades + 0.3);
    return { place, ticks: range(decades + 1).map((i) => 10 ** i), label: compact };
  }
  const unit = 10 ** Math.max(Math.floor(Math.log10(most / 4)), 0);
  const stride = unit * [1, 2, 5, 10].find((factor) => factor * unit * 4 >= most);
  const steps = Math.ceil(most / stride);
  return { place: (count) => count / (steps * stride), ticks: range(steps + 1).map((i) => i * stride), label: compact };
}

function add(parent, tag, attributes, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// Clears a chart, draws its axes and the limit, and gives the functions from values to pixels.
function frame(svg, across, up) {
  const [right, floor] = [MARGIN.left + plotWidth(), svg.clientHeight - MARGIN.bottom];
  const x = (length) => MARGIN.left + clamp(across.place(length), 0, 1) * (right - MARGIN.left);
  const y = (value) => floor - clamp(up.place(value), 0, 1) * (floor - MARGIN.top);
  svg.replaceChildren();
  add(svg, "rect", { class: "shade", x: x(limit), y: MARGIN.top, width: right - x(limit), height: floor - MARGIN.top });
  for (const tick of up.ticks) {
    add(svg, "line", { class: "rule", x1: MARGIN.left, x2: right, y1: y(tick), y2: y(tick) });
    add(svg, "text", { x: MARGIN.left - 8, y: y(tick) + 4, "text-anchor": "end" }, up.label(tick));
  }
  for (const tick of across.ticks) {
    add(svg, "line", { class: "rule", x1: x(tick), x2: x(tick), y1: floor, y2: floor + 5 });
    add(svg, "text", { x: x(tick), y: floor + 18, "text-anchor": "middle" }, lengthLabel(tick));
  }
  add(svg, "line", { class: "marker", x1: x(limit), x2: x(limit), y1: MARGIN.top - 4, y2: floor });
  return { x, y, floor };
}

// A bin holds low < length <= high, as a limit does. The first also holds all that is shorter.
function drawHistogram(across) {
  const bins = across.edges.slice(1).map((high, i) => {
    const low = across.edges[i];
    return { low, high, first: i ? low + 1 : Math.min(low + 1, lengths[0]), count: kept(high).whole - (i ? kept(low).whole : 0) };
  });
  const svg = byId("histogram");
  const { x, y, floor } = frame(svg, across, countAxis(Math.max(...bins.map((bin) => bin.count))));
  for (const { low, high, first, count } of bins.filter((bin) => bin.count)) {
    const bar = add(svg, "g", { class: "bin" });
    add(bar, "title", {}, `${number(first)} to ${number(high)} tokens: ${number(count)} (${percent(count, samples)})`);
    const [left, right, height] = [x(low) + 0.5, Math.max(x(high) - 0.5, x(low) + 1), Math.max(floor - y(count), 2)];
    const split = clamp(x(limit), left, right);
    add(bar, "rect", { class: "within", x: left, width: split - left, y: floor - height, height });
    add(bar, "rect", { class: "beyond", x: split, width: right - split, y: floor - height, height });
  }
}

function drawCurves(across, width) {
  const svg = byId("curve");
  const up = { place: (share) => share, ticks: [0, 0.25, 0.5, 0.75, 1], label: (share) => `${share * 100}%` };
  const { x, y } = frame(svg, across, up);
  const stops = range(width + 1).map((i) => across.at(i / width));
  const curves = { tokens: (most) => (tokens ? kept(most).truncating / tokens : 1), samples: (most) => kept(most).whole / samples };
  for (const [name, share] of Object.entries(curves)) {
    add(svg, "polyline", { class: name, points: stops.map((most) => `${x(most)},${y(share(most))}`).join(" ") });
  }
  add(svg, "circle", { class: "within", cx: x(limit), cy: y(curves.samples(limit)), r: 4 });
}

function showFigure(id, part, whole, rest) {
  byId(id).querySelector(".value").textContent = number(part);
  byId(id).querySelector(".remark").textContent = `${percent(part, whole)}; ${number(whole - part)} ${rest}`;
}

const lengthAt = (share) => Math.round(lengthAxis(plotWidth()).at(clamp(share, 0, 1)));

function draw() {
  const across = lengthAxis(plotWidth());
  drawHistogram(across);
  drawCurves(across, plotWidth());
  const { whole, truncating, dropping } = kept(limit);
  showFigure("samples-kept", whole, samples, "over the limit");
  showFigure("tokens-truncating", truncating, tokens, "lost");
  showFigure("tokens-dropping", dropping, tokens, "lost");
  slider.value = clamp(across.place(limit), 0, 1) * slider.max;
  slider.setAttribute("aria-valuetext", `${number(limit)} tokens`);
  for (const button of explorer.querySelectorAll("button")) button.setAttribute("aria-pressed", Number(button.value) === limit);
}

function setLimit(value) {
  field.value = limit = Math.max(value, 1);
  draw();
}

slider.addEventListener("input", () => setLimit(lengthAt(slider.value / slider.max)));
// The slider's own step may be less than a token, which would leave an arrow key stuck.
slider.addEventListener("keydown", (event) => {
  const direction = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
  if (!direction || event.altKey || event.metaKey) return;
  event.preventDefault();
  const distance = direction * (lengthAt(slider.value / slider.max + direction / 200) - limit);
  setLimit(limit + direction * Math.max(distance, 1));
});
field.addEventListener("input", () => {
  if (!field.validity.valid) return;
  limit = field.valueAsNumber;
  draw();
});
field.addEventListener("change", () => setLimit(limit));
for (const button of explorer.querySelectorAll("button")) button.addEventListener("click", () => setLimit(Number(button.value)));
for (const svg of explorer.querySelectorAll(".chart")) {
  const follow = (event) => setLimit(lengthAt((event.clientX - svg.getBoundingClientRect().left - MARGIN.left) / plotWidth()));
  svg.addEventListener("pointerdown", (event) => event.pointerType !== "touch" && follow(event));
  svg.addEventListener("pointermove", (event) => event.buttons === 1 && event.pointerType !== "touch" && follow(event));
}
for (const box of [logLengths, logCounts]) box.addEventListener("change", draw);

// On a linear axis, a long tail would squeeze most samples into the first few bins.
logLengths.checked = kept(longest / 8).whole > samples / 2;
explorer.hidden = false;
setLimit(limit);
new ResizeObserver(draw).observe(byId("curve"));

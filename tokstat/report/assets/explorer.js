// A bar is split by its samples, so that only those that the limit cuts are coloured as cut.
function drawHistogram({ lengths, samples }, across, limit) {
  const bins = binsOf(lengths, across).filter((bin) => bin.count);
  const up = countAxis(Math.max(...bins.map((bin) => bin.count)), byId("log-counts").checked);
  const { x, y, floor, layer } = frame(byId("histogram"), across, up, limit);
  for (const { low, high, first, count } of bins) {
    const cut = clamp(lengths.above(limit) - lengths.above(high), 0, count);
    const bar = add(layer, "g", { class: "bin" });
    add(bar, "title", {}, `${number(first)} to ${number(high)} tokens: ${number(count)} (${percent(count, samples)}), ${number(cut)} cut`);
    const place = { x: x(low) + 0.5, width: Math.max(x(high) - x(low) - 1, 1) };
    const height = Math.max(floor - y(count), 2);
    const cutHeight = cut && cut < count ? clamp((height * cut) / count, 1, height - 1) : cut && height;
    if (cut < count) add(bar, "rect", { class: "within", ...place, y: floor - height + cutHeight, height: height - cutHeight });
    if (cut) add(bar, "rect", { class: "beyond", ...place, y: floor - height, height: cutHeight });
  }
}

// Neighbouring bands of length are joined until their column is wide enough to read.
function columnsOf({ up_to: ends, tokens }, x) {
  const columns = [];
  ends.forEach((high, i) => {
    const step = powerOfTwo(high / 16);
    const low = Math.max(ends[i - 1] ?? 0, Math.ceil(high / step - 1) * step);
    let column = columns.at(-1);
    if (!column || x(low) - x(column.low) >= 10) columns.push((column = { low, tokens: {}, total: 0 }));
    column.high = high;
    for (const [label, own] of Object.entries(tokens)) {
      column.tokens[label] = (column.tokens[label] ?? 0) + own[i];
      column.total += own[i];
    }
  });
  return columns;
}

function drawMakeup(bands, { lengths }, across, limit) {
  const { x, y, layer } = frame(byId("makeup"), across, shareAxis(0, 0.5, 1), limit);
  for (const { low, high, tokens, total } of columnsOf(bands, x)) {
    const parts = Object.entries(tokens).filter(([, count]) => count);
    const column = add(layer, "g", { class: "band" });
    const shares = parts.map(([label, count]) => `\n${label.replace("_", " ")}: ${percent(count, total)}`);
    const samples = plural(lengths.above(low) - lengths.above(high), "sample");
    add(column, "title", {}, `${number(low + 1)} to ${number(high)} tokens, ${samples}${shares.join("")}`);
    const width = Math.max(x(high) - x(low) - 1, 4);
    let below = 0;
    for (const [label, count] of parts) {
      const [top, bottom] = [y((below + count) / total), y(below / total)];
      add(column, "rect", { class: `label-${label}`, x: x(high) - 0.5 - width, width, y: top, height: bottom - top });
      below += count;
    }
  }
}

function showFigures({ lost, samples }, pairs, limit) {
  for (const figure of document.querySelectorAll("[data-figure]")) {
    const name = figure.dataset.figure;
    const whole = name.endsWith("_lost") ? lost[name](0) : name.startsWith("pairs") ? pairs : samples;
    const value = lost[name](limit);
    figure.querySelector(".value").textContent = number(value);
    figure.querySelector(".remark").textContent = `${percent(value, whole)} of ${number(whole)}`;
    figure.classList.toggle("none", !value);
  }
  const numbers = { limit, trim: Math.max(Math.floor(limit / 4), 1) };
  for (const blank of document.querySelectorAll("[data-fill]")) blank.textContent = numbers[blank.dataset.fill];
  if (byId("fix")) byId("fix").classList.toggle("needless", !lost.samples_over(limit));
  if (byId("over-context")) byId("over-context").hidden = limit <= Number(byId("over-context").dataset.context);
}

readData().then((data) => {
  const own = dataset(data);
  const kept = (name, whole) => (limit) => (whole ? 1 - own.lost[name](limit) / whole : 1);
  const shares = [...document.querySelectorAll("[data-curve]")].map(({ className, dataset: { curve } }) => [
    className,
    kept(curve, curve === "samples_over" ? own.samples : own.lost[curve](0)),
  ]);
  explore([own], (limit, across) => {
    showFigures(own, data.pairs, limit);
    drawHistogram(own, across, limit);
    if (byId("makeup")) drawMakeup(data.bands, own, across, limit);
    drawCurves(across, limit, shares);
  });
});

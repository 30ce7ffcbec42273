// Adds values on hover and a button that saves a chart. The page is whole without it.
"use strict";
const SVG = "http://www.w3.org/2000/svg";
const tip = document.body.appendChild(element("div", {id: "tip", hidden: true}));

function element(name, properties) {
  return Object.assign(document.createElement(name), properties);
}

function showTip(event, ...content) {
  tip.replaceChildren(...content);
  tip.hidden = false;
  const right = event.clientX + 16, below = event.clientY + 16;
  const fits = right + tip.offsetWidth < document.documentElement.clientWidth;
  tip.style.left = `${Math.max(0, fits ? right : right - 32 - tip.offsetWidth)}px`;
  tip.style.top = `${Math.max(0, Math.min(below, innerHeight - tip.offsetHeight))}px`;
}

function quantity(stored, chart) {
  let value = stored * chart.factor, index = 0;
  for (; index + 1 < chart.units.length && Math.abs(value) >= chart.step * 0.99995; index++)
    value /= chart.step;
  return `${Number(value.toPrecision(4))} ${chart.units[index]}`.trim();
}

function moment(seconds, resolution) {
  const decimals = Math.min(6, Math.max(0, Math.ceil(-Math.log10(resolution))));
  if (seconds < 300)
    return `${seconds.toFixed(decimals)} s`;
  const whole = Math.round(seconds), hours = Math.floor(whole / 3600);
  return `${hours ? `${hours} h ` : ""}${Math.floor(whole / 60) % 60} min ${whole % 60} s`;
}

// A point is [bucket, value] or [bucket, value, low, high].
function nearest(points, bucket, reach) {
  let found;
  for (const point of points) {
    if (Math.abs(point[0] - bucket) <= reach) {
      found = point;
      reach = Math.abs(point[0] - bucket);
    }
  }
  return found;
}

function trackLines(chart, track, bucket) {
  const point = nearest(track.points, bucket, chart.reach / 2);
  const [, value, low = value, high = value] = point ?? [];
  const range = point && `${quantity(low, chart)} to ${quantity(high, chart)}`;
  const lines = [];
  if (track.name) {
    const spread = high > low && !track.range ? ` (${range})` : "";
    lines.push([track.class, `${track.name}: ${point ? quantity(value, chart) + spread : "no sample"}`]);
  }
  if (track.range && point)
    lines.push(["", `${track.range}: ${range}`]);
  return lines.map(([className, text]) => {
    const line = element("div");
    line.append(element("i", {className}), text);
    return line;
  });
}

function showSamples(svg, event) {
  const chart = svg.chart ??= JSON.parse(svg.dataset.hover);
  const [left, top, right, bottom] = chart.plot;
  const {x, y} = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  if (x < left || x > right || y < top || y > bottom)
    return;
  const width = (right - left) / chart.buckets, pointed = (x - left) / width - 0.5;
  const candidates = chart.tracks.flatMap(track => track.points);
  const bucket = nearest(candidates, pointed, Math.max(chart.reach / 2, 0.5))?.[0] ?? pointed;
  const cursor = svg.appendChild(document.createElementNS(SVG, "path"));
  cursor.setAttribute("class", "cursor");
  cursor.setAttribute("pointer-events", "none");
  cursor.setAttribute("d", `M${left + (bucket + 0.5) * width} ${top}V${bottom}`);
  showTip(event, element("b", {textContent: moment((bucket + 0.5) * chart.seconds, chart.seconds)}),
          ...chart.tracks.flatMap(track => trackLines(chart, track, bucket)));
}

// The browser's own tips come late, and would double ours.
for (const title of document.querySelectorAll("svg title")) {
  title.parentNode.dataset.tip = title.textContent;
  title.remove();
}

function hideTip() {
  tip.hidden = true;
  document.querySelector(".cursor")?.remove();
}

function follow(event) {
  hideTip();
  const titled = event.target.closest("[data-tip]"), svg = event.target.closest("[data-hover]");
  if (titled)
    showTip(event, titled.dataset.tip);
  else if (svg)
    showSamples(svg, event);
}
document.body.addEventListener("pointermove", follow);
document.body.addEventListener("pointerdown", follow);
document.body.addEventListener("pointerleave", hideTip);
addEventListener("scroll", hideTip);

// Slide editors know neither style sheets nor variables, so each element gets plain attributes.
function standalone(svg) {
  const copy = svg.cloneNode(true), copies = copy.querySelectorAll("*");
  const paint = ["fill", "fill-opacity", "stroke", "stroke-opacity", "stroke-width",
                 "stroke-dasharray", "stroke-linecap", "stroke-linejoin"];
  const extra = {text: ["font-size", "font-weight", "text-anchor", "paint-order"], rect: ["rx"]};
  svg.querySelectorAll("*").forEach((original, index) => {
    const style = getComputedStyle(original);
    for (const name of [...paint, ...extra[original.tagName] ?? []]) {
      const value = style.getPropertyValue(name);
      if (value && value !== "auto")
        copies[index].setAttribute(name, value.replaceAll("px", ""));
    }
    copies[index].removeAttribute("data-tip");
  });
  const {width, height} = svg.viewBox.baseVal, page = getComputedStyle(document.body);
  const paper = document.createElementNS(SVG, "rect");
  for (const [name, value] of Object.entries({width, height})) {
    paper.setAttribute(name, value);
    copy.setAttribute(name, value);
  }
  paper.setAttribute("fill", page.backgroundColor);
  copy.prepend(paper);
  copy.setAttribute("font-family", page.fontFamily);
  copy.removeAttribute("data-hover");
  return new XMLSerializer().serializeToString(copy);
}

function save(svg) {
  const name = svg.getAttribute("aria-label").toLowerCase().replace(/[^a-z0-9]+/g, "-");
  const href = URL.createObjectURL(new Blob([standalone(svg)], {type: "image/svg+xml"}));
  element("a", {href, download: `${name}.svg`}).click();
}

for (const svg of document.querySelectorAll("figure svg"))
  svg.after(element("button", {className: "save", textContent: "Save as SVG", onclick: () => save(svg)}));

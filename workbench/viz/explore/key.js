// A figure's legend and colour scales, as HTML over it. Unlike Plotly's own, they wrap on a narrow page.

// Plotly's symbols that style.py uses, as outlines for a marker of radius 1.
const SYMBOL_PATHS = {
  circle: "M1,0A1,1 0 1 1 -1,0A1,1 0 1 1 1,0Z",
  "circle-open": "M1,0A1,1 0 1 1 -1,0A1,1 0 1 1 1,0ZM.65,0A.65,.65 0 1 0 -.65,0A.65,.65 0 1 0 .65,0Z",
  diamond: "M1.3,0L0,1.3L-1.3,0L0,-1.3Z",
  square: "M1,1H-1V-1H1Z",
  "triangle-up": "M-1.15,.5H1.15L0,-1Z",
  "triangle-down": "M-1.15,-.5H1.15L0,1Z",
  cross: "M1.2,.4H.4V1.2H-.4V.4H-1.2V-.4H-.4V-1.2H.4V-.4H1.2Z",
  x: "M0,.57l.57,.57l.57,-.57l-.57,-.57l.57,-.57l-.57,-.57l-.57,.57l-.57,-.57l-.57,.57l.57,.57l-.57,.57l.57,.57Z",
  star: "M.32,-.43H1.33L.51,.17L.82,1.13L0,.53L-.82,1.13L-.51,.17L-1.33,-.43H-.32L0,-1.4Z",
};

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function seriesKey({ name, type, marker, visible }, toggle) {
  const symbol = element("span");
  symbol.innerHTML = '<svg viewBox="-1.5 -1.5 3 3"><path stroke-width="0.25"/></svg>';
  const path = symbol.querySelector("path");
  path.setAttribute("d", SYMBOL_PATHS[marker.symbol ?? (type === "bar" ? "square" : "circle")]);
  Object.assign(path.style, { fill: marker.color, stroke: marker.line?.color ?? "none" });
  const shown = String(visible !== "legendonly");
  return element("button", { className: "wb-series", ariaPressed: shown, onclick: toggle }, symbol, fromMarkup(name));
}

function scaleKey({ colorscale, colorbar }, low, high) {
  // Enough digits to tell the ends apart, which for cosines near 1 are many.
  const size = Math.max(Math.abs(low), Math.abs(high));
  const digits = Math.min(15, 3 + Math.max(0, Math.floor(Math.log10(size / (high - low || size) || 1))));
  const written = (value) => {
    const rounded = Number(value.toPrecision(digits));
    return rounded && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : String(rounded);
  };
  const bar = element("i");
  bar.style.background = `linear-gradient(to right, ${colorscale.map(([at, color]) => `${color} ${100 * at}%`)})`;
  const title = element("span", { className: "wb-scale-title" }, fromMarkup(colorbar.title.text));
  return element("span", { className: "wb-scale" }, title, element("span", {}, written(low), bar, written(high)));
}

// `toggle(place)` hides or shows that trace.
function keyOf({ data, layout }, toggle) {
  const title = layout.legend?.title?.text;
  const series = data.flatMap((trace, place) =>
    trace.name && trace.showlegend !== false ? [seriesKey(trace, () => toggle(place))] : [],
  );
  const scales = data.flatMap(({ marker, ...trace }) => {
    if (marker?.colorbar) return [scaleKey(marker, marker.cmin, marker.cmax)];
    return trace.colorbar ? [scaleKey(trace, trace.zmin, trace.zmax)] : [];
  });
  return [...(title ? [element("span", { className: "wb-quiet" }, fromMarkup(title))] : []), ...series, ...scales];
}

// Lays a figure out for the width and the theme of the page. Its panels stand side by side where they
// have room, and under each other elsewhere. Its legend and colour scales are left to key.js.

const FONT_PX = 12;
const LINE_PX = 16;
// Over the panels, for Plotly's buttons.
const TOOLBAR_PX = 26;
const NARROWEST_PANEL_PX = { heatmap: 130, other: 200 };
const ENTITIES = { amp: "&", lt: "<", gt: ">" };

// The text in a label that style.literal wrote, and the way back.
function fromMarkup(markup = "") {
  const decoded = (_, name, code) => ENTITIES[name] ?? String.fromCodePoint(code);
  return markup.replaceAll("<br>", " ").replace(/&(?:(amp|lt|gt)|#(\d+));/g, decoded);
}

function toMarkup(lines) {
  return lines.map((line) => line.replace(/[&<>$%]/g, (sign) => `&#${sign.codePointAt(0)};`)).join("<br>");
}

class Ruler {
  constructor(fontFamily) {
    this.context = document.createElement("canvas").getContext("2d");
    this.context.font = `${FONT_PX}px ${fontFamily}`;
  }

  widest(lines) {
    return Math.max(0, ...lines.map((line) => this.context.measureText(line).width));
  }

  // Lines break after a space or a dot where they can. What does not fit ends in an ellipsis.
  wrapped(markup, room, mostLines = 3) {
    const lines = [];
    for (let rest = [...fromMarkup(markup)]; rest.length; ) {
      let end = rest.length;
      if (this.widest([rest.join("")]) > room) {
        const ending = lines.length + 1 >= mostLines ? "…" : "";
        while (end > 1 && this.widest([rest.slice(0, end).join("") + ending]) > room) end--;
        if (ending) return [...lines, rest.slice(0, end).join("") + ending];
        end = rest.slice(0, end).findLastIndex((sign) => " .".includes(sign)) + 1 || end;
      }
      lines.push(rest.slice(0, end).join("").trimEnd());
      rest = rest.slice(end);
    }
    return lines;
  }
}

function everyNth(items, step) {
  return items.filter((_, place) => place % step === 0);
}

// Shows fewer of an axis's listed ticks, so that they are at least `room` apart. Returns their distance.
function thinTicks(axis, length, room) {
  const span = Math.abs(axis.range[1] - axis.range[0]);
  const pitch = axis.tickvals.length > 1 ? (length * Math.abs(axis.tickvals[1] - axis.tickvals[0])) / span : length;
  const step = Math.ceil(room / pitch);
  axis.ticktext = everyNth(axis.ticktext ?? axis.tickvals.map(String), step);
  axis.tickvals = everyNth(axis.tickvals, step);
  return pitch * step;
}

// Room for the numbers that Plotly will choose. It writes very small and large ones as powers of ten.
function numberWidth({ range = [-1, -0.9] }) {
  const [span, size] = [Math.abs(range[1] - range[0]), Math.max(...range.map(Math.abs))];
  if (size < 1e-3 || size >= 1e4) return 70;
  const decimals = Math.max(0, Math.ceil(-Math.log10(span / 8)));
  return 10 + 7.7 * (Math.max(1, Math.ceil(Math.log10(size))) + (decimals && decimals + 0.5));
}

// One pair of axes. Its methods fit their text, and return the pixels that the text needs.
class Panel {
  constructor({ data, layout }, suffix, ruler) {
    Object.assign(this, { suffix, ruler, x: layout[`xaxis${suffix}`], y: layout[`yaxis${suffix}`] });
    const [start, end] = this.x.domain ?? [0, 1];
    const note = layout.annotations?.find(({ x }) => start <= x && x <= end);
    this.title = note?.text ?? (suffix ? "" : layout.title?.text);
    const traces = data.filter((trace) => (trace.xaxis ?? "x") === `x${suffix}`);
    this.narrowest = NARROWEST_PANEL_PX[traces.some(({ type }) => type === "heatmap") ? "heatmap" : "other"];
    // A bar's number stands beyond its end.
    this.right = traces.some(({ textposition }) => textposition === "outside") ? 44 : 14;
  }

  setTitle(axis, room) {
    const lines = this.ruler.wrapped(axis.title?.text, room);
    axis.title = { text: toMarkup(lines), standoff: 8, font: { size: FONT_PX } };
    return lines.length ? LINE_PX * lines.length + 10 : 0;
  }

  fitLeft(height, pageWidth) {
    const { y, ruler } = this;
    if (y.showticklabels === false) return 4;
    // On a phone, the rows' names must speak for themselves.
    if (y.ticktext && pageWidth < 400) y.title = {};
    const titleWidth = this.setTitle(y, height);
    if (!y.ticktext) return titleWidth + numberWidth(y) + 10;
    const mostLines = Math.max(1, Math.floor(thinTicks(y, height, LINE_PX - 2) / LINE_PX));
    const labels = y.ticktext.map((text) => ruler.wrapped(text, 0.36 * pageWidth, mostLines));
    y.ticktext = labels.map(toMarkup);
    return titleWidth + ruler.widest(labels.flat()) + 12;
  }

  fitBelow(width) {
    const { x, ruler } = this;
    let depth = LINE_PX;
    x.tickangle = 0;
    if (x.tickvals) {
      const widest = ruler.widest((x.ticktext ?? x.tickvals.map(String)).map(fromMarkup));
      const upright = widest > 40 && widest + 8 > width / x.tickvals.length;
      thinTicks(x, width, upright ? LINE_PX - 2 : widest + 8);
      if (upright) {
        const labels = x.ticktext.map((text) => ruler.wrapped(text, 120, 1));
        Object.assign(x, { tickangle: -90, ticktext: labels.map(toMarkup) });
        depth = ruler.widest(labels.flat());
      }
    } else {
      x.nticks = Math.min(8, Math.max(3, Math.floor(width / (numberWidth(x) + 4))));
    }
    return depth + 14 + this.setTitle(x, width + 20);
  }

  fitAbove(width) {
    const lines = this.ruler.wrapped(this.title, width + 12);
    const place = { xref: `x${this.suffix} domain`, yref: `y${this.suffix} domain`, x: 0.5, y: 1, yshift: 2 };
    this.note = { ...place, text: toMarkup(lines), xanchor: "center", yanchor: "bottom", showarrow: false };
    return LINE_PX * lines.length + 6;
  }
}

// The panels in rows, each with its box in pixels from the top left. Null if they do not fit in one row.
function arranged(figure, pageWidth, ruler, stacked) {
  const suffixes = ["", "2", "3"].filter((suffix) => figure.layout[`xaxis${suffix}`]);
  const panels = suffixes.map((suffix) => new Panel(figure, suffix, ruler));
  // Each figure's height allows 100 pixels for its margins.
  const fullHeight = Math.max(120, figure.layout.height - 100);
  let top = TOOLBAR_PX;
  for (const row of stacked ? panels.map((panel) => [panel]) : [panels]) {
    // A panel that is alone in its row cannot borrow its neighbour's labels.
    if (stacked && row[0].y.showticklabels === false) {
      Object.assign(row[0].y, { showticklabels: true, title: { text: panels[0].y.title.text } });
    }
    const square = row.some(({ y }) => y.scaleanchor);
    const lefts = row.map((panel) => panel.fitLeft(square ? Math.min(fullHeight, 0.66 * pageWidth) : fullHeight, pageWidth));
    const share = (pageWidth - row.reduce((sum, panel, place) => sum + lefts[place] + panel.right, 0)) / row.length;
    if (row.length > 1 && row.some((panel) => share < panel.narrowest)) return null;
    const height = square ? Math.min(fullHeight, share) : Math.min(fullHeight, figure.layout.dragmode === "lasso" ? 1.2 * share : Infinity);
    const width = square ? height : share;
    top += Math.max(...row.map((panel) => panel.fitAbove(width)));
    let left = 0;
    row.forEach((panel, place) => {
      panel.box = { left: left + lefts[place] + (share - width) / 2, top, width, height };
      left += lefts[place] + share + panel.right;
    });
    top += height + Math.max(...row.map((panel) => panel.fitBelow(width)));
  }
  return { ...figure, panels, pageHeight: Math.ceil(top) };
}

// A copy of the figure, for Plotly. `theme` has the page's font, and its colours of text and lines.
function fitted(figure, pageWidth, theme) {
  const ruler = new Ruler(theme.font);
  const attempt = (stacked) => arranged(structuredClone(figure), pageWidth, ruler, stacked);
  const { data, layout, panels, pageHeight } = attempt(false) ?? attempt(true);
  for (const { x, y, box } of panels) {
    x.domain = [box.left / pageWidth, (box.left + box.width) / pageWidth];
    y.domain = [1 - (box.top + box.height) / pageHeight, 1 - box.top / pageHeight];
    for (const axis of [x, y]) Object.assign(axis, { linecolor: theme.quiet, tickcolor: theme.quiet, gridcolor: theme.line });
  }
  for (const trace of data) {
    if (trace.type === "heatmap") trace.showscale = false;
    if (trace.type === "bar") trace.cliponaxis = false;
    if (trace.marker?.colorscale) trace.marker.showscale = false;
    if (trace.marker?.color === "black") trace.marker.color = theme.text;
  }
  Object.assign(layout, {
    width: pageWidth,
    height: pageHeight,
    margin: { l: 0, r: 0, t: 0, b: 0 },
    title: { text: "" },
    annotations: panels.map(({ note }) => note).filter(({ text }) => text),
    showlegend: false,
    font: { family: theme.font, size: FONT_PX, color: theme.text },
    // A map's points are painted behind the figure.
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: layout.plot_bgcolor ?? "rgba(0,0,0,0)",
    modebar: { ...layout.modebar, bgcolor: "rgba(0,0,0,0)", color: theme.quiet, activecolor: theme.text },
  });
  return { data, layout };
}

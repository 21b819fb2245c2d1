// A map's points, painted on a canvas behind Plotly's axes. map_points.py says why, and what is sent.

// A point outside the slice.
const OUTSIDE = { color: "#999999", symbol: "circle" };
const OUTSIDE_OPACITY = 0.3;
const MOST_STACKED = 12;
const HOVER_REACH_PX = 16;

function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}

// A part of the bulk, with the arrays that bridge.py packed.
function unpacked(text) {
  const array = (value) => (value?.bytes === undefined ? value : new window[value.kind](fromBase64(value.bytes).buffer));
  const part = array(JSON.parse(text));
  if (part.constructor === Object) for (const name in part) part[name] = array(part[name]);
  return part;
}

// Rows in a random order that is always the same, so that no class is painted over another.
function shuffledRows(count) {
  const rows = Int32Array.from({ length: count }, (_, row) => row);
  for (let last = count - 1, seed = 1; last > 0; last--) {
    seed = (seed * 48271) % 2147483647;
    const other = seed % (last + 1);
    [rows[last], rows[other]] = [rows[other], rows[last]];
  }
  return rows;
}

// The pixels that a symbol covers, as flat triples of x, y and how much of it.
function stampOf(symbol, radius, opacity) {
  const reach = Math.ceil(1.5 * radius);
  const context = element("canvas", { width: 2 * reach, height: 2 * reach }).getContext("2d", { willReadFrequently: true });
  context.setTransform(radius, 0, 0, radius, reach, reach);
  context.fill(new Path2D(SYMBOL_PATHS[symbol]));
  const { data } = context.getImageData(0, 0, 2 * reach, 2 * reach);
  const stamp = [];
  for (let at = 0; at < data.length / 4; at++) {
    const covered = data[4 * at + 3] / 255;
    if (covered) stamp.push((at % (2 * reach)) - reach, Math.floor(at / (2 * reach)) - reach, covered * opacity);
  }
  return Float32Array.from(stamp);
}

function channelsOf(color, context) {
  context.fillStyle = color;
  return [1, 3, 5].map((at) => parseInt(context.fillStyle.slice(at, at + 2), 16));
}

function inPolygon(x, y, xs, ys) {
  let inside = false;
  for (let at = 0, before = xs.length - 1; at < xs.length; before = at++) {
    if (ys[at] > y !== ys[before] > y && x < xs[at] + ((xs[before] - xs[at]) * (y - ys[at])) / (ys[before] - ys[at])) {
      inside = !inside;
    }
  }
  return inside;
}

class PointLayer {
  constructor(canvas, plot) {
    Object.assign(this, { canvas, plot, points: null, order: [], pictures: {} });
  }

  // `points` is null for a figure that is no map.
  show(points, bulk, theme) {
    if (Object.keys(bulk).some((name) => bulk[name] !== this.bulk?.[name])) this.pictures = {};
    Object.assign(this, { points, bulk, theme, inside: points?.inside });
    if (points && this.order.length !== bulk.texts.length) this.order = shuffledRows(bulk.texts.length);
    this.paint();
  }

  // Each panel's box on the figure, and the way from a row to its pixel in that box.
  get panels() {
    return (this.points?.panels ?? []).map((suffix) => {
      const [across, up] = ["xaxis", "yaxis"].map((name) => this.plot._fullLayout[name + suffix]);
      const places = this.bulk[`places${suffix}`];
      const [[xStart, xEnd], [yStart, yEnd], width, height] = [across.range, up.range, across._length, up._length];
      const [xScale, yScale] = [width / (xEnd - xStart), height / (yStart - yEnd)];
      const x = (row) => (places[2 * row] - xStart) * xScale;
      const y = (row) => (places[2 * row + 1] - yEnd) * yScale;
      return { suffix, places, ranges: [across.range, up.range], left: across._offset, top: up._offset, width, height, x, y };
    });
  }

  // Those of the series that are not hidden in the legend, from the top down.
  get shownRows() {
    const standIns = this.plot.data.filter(({ meta }) => meta === "stand-in");
    const { looks, lookOf } = this.bulk.colors;
    const hidden = looks.map(({ series }) => standIns[series].visible === "legendonly");
    return hidden.includes(true) ? this.order.filter((row) => !hidden[lookOf[row]]) : this.order;
  }

  paint() {
    const { canvas, points } = this;
    const { width, height } = this.plot._fullLayout;
    // Points fall on whole pixels, so these are finer than those of a coarse screen.
    const scale = 2;
    Object.assign(canvas, points ? { width: scale * width, height: scale * height } : { width: 0, height: 0 });
    canvas.style.width = `${canvas.width / scale}px`;
    const context = canvas.getContext("2d", { willReadFrequently: true });
    for (const panel of this.panels) {
      // A click changes only the rings, so the picture under them is kept.
      const shows = JSON.stringify([panel.ranges, panel.width, panel.height, this.inside, this.plot.data.map(({ visible }) => visible)]);
      if (this.pictures[panel.suffix]?.shows !== shows) {
        this.pictures[panel.suffix] = { shows, image: this.picture(panel, scale, context) };
      }
      context.putImageData(this.pictures[panel.suffix].image, Math.round(scale * panel.left), Math.round(scale * panel.top));
      context.setTransform(scale, 0, 0, scale, scale * panel.left, scale * panel.top);
      context.strokeStyle = this.theme.text;
      for (const { rows, size } of points.rings) {
        context.lineWidth = size / 10;
        for (const [x, y] of rows.map((row) => [panel.x(row), panel.y(row)])) {
          if (x < 0 || x > panel.width || y < 0 || y > panel.height) continue;
          context.beginPath();
          context.arc(x, y, size / 2, 0, 2 * Math.PI);
          context.stroke();
        }
      }
    }
  }

  // Each point goes behind the earlier ones, so a pixel that is already opaque costs nothing.
  picture(panel, scale, context) {
    const [width, height] = [panel.width, panel.height].map((length) => Math.max(1, Math.round(scale * length)));
    const sums = new Float32Array(4 * width * height);
    const stacked = new Int32Array(width * height);
    const stamps = {};
    const brush = ({ color, symbol }, size, opacity) => ({
      stamp: (stamps[`${symbol} ${size}`] ??= stampOf(symbol, (scale * size) / 2, opacity)),
      channels: channelsOf(color, context),
    });
    const dab = (row, { stamp, channels }) => {
      const middleX = Math.round(scale * panel.x(row));
      const middleY = Math.round(scale * panel.y(row));
      const onPicture = middleX >= 0 && middleX < width && middleY >= 0 && middleY < height;
      // In a collapsed cloud nearly every point lies under enough others to be hidden.
      if (onPicture && ++stacked[middleY * width + middleX] > MOST_STACKED) return;
      for (let at = 0; at < stamp.length; at += 3) {
        const x = middleX + stamp[at];
        const y = middleY + stamp[at + 1];
        if (x < 0 || x >= width || y < 0 || y >= height) continue;
        const pixel = 4 * (y * width + x);
        if (sums[pixel + 3] > 0.99) continue;
        const weight = stamp[at + 2] * (1 - sums[pixel + 3]);
        for (let channel = 0; channel < 3; channel++) sums[pixel + channel] += weight * channels[channel];
        sums[pixel + 3] += weight;
      }
    };
    const { shownRows } = this;
    const inside = this.inside && fromBase64(this.inside);
    const { size, opacity } = this.points;
    const { looks, lookOf } = this.bulk.colors;
    const brushes = looks.map((look) => brush(look, size, opacity));
    const isInside = (row) => !inside || inside[row >> 3] & (128 >> (row & 7));
    for (const row of shownRows) if (isInside(row)) dab(row, brushes[lookOf[row]]);
    const faint = brush(OUTSIDE, size - 1.5, OUTSIDE_OPACITY);
    if (inside) for (const row of shownRows) if (!isInside(row)) dab(row, faint);

    const image = new ImageData(width, height);
    for (let pixel = 0; pixel < sums.length; pixel += 4) {
      const covered = sums[pixel + 3];
      if (!covered) continue;
      for (let channel = 0; channel < 3; channel++) image.data[pixel + channel] = sums[pixel + channel] / covered;
      image.data[pixel + 3] = 255 * covered;
    }
    return image;
  }

  // The row nearest to a mouse event, or null if none is near. Of equally near ones, the top one.
  rowAt({ clientX, clientY }) {
    const corner = this.plot.getBoundingClientRect();
    let [found, nearest] = [null, HOVER_REACH_PX ** 2];
    for (const panel of this.panels) {
      const [x, y] = [clientX - corner.left - panel.left, clientY - corner.top - panel.top];
      if (x < 0 || x > panel.width || y < 0 || y > panel.height) continue;
      for (const row of this.shownRows) {
        const distance = (panel.x(row) - x) ** 2 + (panel.y(row) - y) ** 2;
        if (distance < nearest) [found, nearest] = [row, distance];
      }
    }
    return found;
  }

  described(row) {
    const { label, values, valueAt } = this.bulk.colors;
    return [this.bulk.texts[row], `${label}: ${values[valueAt[row]]}`];
  }

  // Marks the rows in Plotly's lasso or box, and returns them as one bit each. Null if it is on no map.
  select({ lassoPoints, range }) {
    const outline = lassoPoints ?? range ?? {};
    const panel = this.panels.find(({ suffix }) => outline[`x${suffix}`]);
    if (!panel) return null;
    let [xs, ys] = ["x", "y"].map((letter) => outline[letter + panel.suffix]);
    if (!lassoPoints) [xs, ys] = [[0, 0, 1, 1].map((end) => xs[end]), [0, 1, 1, 0].map((end) => ys[end])];
    const bits = new Uint8Array(Math.ceil(this.order.length / 8));
    for (const row of this.shownRows) {
      if (inPolygon(panel.places[2 * row], panel.places[2 * row + 1], xs, ys)) bits[row >> 3] |= 128 >> (row & 7);
    }
    const packed = btoa(Array.from(bits, (byte) => String.fromCharCode(byte)).join(""));
    // At once, since the kernel may take a while to measure them.
    this.inside = bits.some(Boolean) ? packed : null;
    this.paint();
    return packed;
  }
}

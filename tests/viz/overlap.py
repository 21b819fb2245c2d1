"""Find text that a reader cannot read: printed over other text, or cut off."""

_FIND_FAULTS = r"""
selector => {
  const SLACK = 1.5;  // Pixels. Boxes that only touch are no fault.
  const quoted = text => JSON.stringify(text.trim().slice(0, 50));
  const corners = (left, top, right, bottom) =>
    [[left, top], [right, top], [right, bottom], [left, bottom]];
  const bounds = points => {
    const xs = points.map(point => point[0]), ys = points.map(point => point[1]);
    return {left: Math.min(...xs), right: Math.max(...xs), top: Math.min(...ys), bottom: Math.max(...ys)};
  };
  // A line's box is higher than its letters, and the boxes of tightly set lines overlap.
  const inked = ({left, top, width, height}) =>
    corners(left, top + 0.15 * height, left + width, top + 0.85 * height);

  // The corners of each line of a text node. In SVG they turn with the text.
  function lines(node) {
    const element = node.parentElement, range = document.createRange();
    range.selectNodeContents(node);
    if (!(element instanceof SVGElement)) return [...range.getClientRects()].filter(box => box.width).map(inked);
    const text = element.closest('text');
    if (!text || !range.getClientRects().length) return [];
    const matrix = text.getScreenCTM();
    if (Math.abs(matrix.b) < 1e-3) return [inked(range.getBoundingClientRect())];
    const box = element.getBBox();
    return [inked({left: box.x, top: box.y, width: box.width, height: box.height}).map(([x, y]) => {
      const point = new DOMPoint(x, y).matrixTransform(matrix);
      return [point.x, point.y];
    })];
  }

  function clipPathBox(element, style) {
    const id = /url\(.*#([^"')]+)/.exec(style.clipPath)?.[1];
    const rect = id && document.getElementById(id)?.querySelector('rect');
    if (!rect || !element.getScreenCTM) return null;
    const [x, y, width, height] = ['x', 'y', 'width', 'height'].map(name => rect[name].baseVal.value);
    return bounds(corners(x, y, x + width, y + height).map(([x, y]) => {
      const point = new DOMPoint(x, y).matrixTransform(element.getScreenCTM());
      return [point.x, point.y];
    }));
  }

  // What shows of a line, and whether the rest is lost. What can be scrolled to is not lost.
  function shownPart(element, line) {
    const shown = bounds(line), scrolls = {};
    let lost = false;
    const cut = (box, start, end, scrolling) => {
      const beyond = shown[start] < box[start] - SLACK || shown[end] > box[end] + SLACK;
      scrolls[start] ||= scrolling;
      lost ||= beyond && !scrolls[start];
      shown[start] = Math.max(shown[start], box[start]);
      shown[end] = Math.min(shown[end], box[end]);
    };
    for (let at = element; at && at !== document.body; at = at.parentElement) {
      const style = getComputedStyle(at), clip = clipPathBox(at, style);
      // Plotly scrolls a long legend itself, and shows a bar for it.
      const bar = at.matches('.scrollbox') && at.parentElement.querySelector('.scrollbar');
      if (clip) {
        cut(clip, 'left', 'right', false);
        cut(clip, 'top', 'bottom', Boolean(bar && bar.getBBox().height));
      }
      if (at instanceof SVGElement ? at.tagName !== 'svg' : ['inline', 'contents'].includes(style.display)) continue;
      for (const [overflow, ...sides] of [[style.overflowX, 'left', 'right'], [style.overflowY, 'top', 'bottom']])
        if (overflow !== 'visible') cut(at.getBoundingClientRect(), ...sides, /auto|scroll/.test(overflow));
    }
    const width = document.documentElement.clientWidth;
    const offPage = !scrolls.left && (shown.left + scrollX < -SLACK || shown.right + scrollX > width + SLACK);
    return {shown, lost: lost || offPage};
  }

  // Two convex shapes are apart if some edge's normal separates them.
  const overlap = (first, second) => [first, second].every(shape => [0, 1].every(edge => {
    const [[x0, y0], [x1, y1]] = [shape[edge], shape[edge + 1]], length = Math.hypot(x1 - x0, y1 - y0);
    const [a, b] = [first, second].map(points => points.map(([x, y]) => (x * (y0 - y1) + y * (x1 - x0)) / length));
    return Math.min(Math.max(...a), Math.max(...b)) - Math.max(Math.min(...a), Math.min(...b)) > SLACK;
  }));
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

  const roots = [...document.querySelectorAll(selector)];
  if (!roots.length) throw new Error(`Nothing on the page matches ${selector}`);
  const nodes = new Set(), pieces = [], faults = new Set();
  for (const root of roots) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) nodes.add(walker.currentNode);
  }
  for (const node of nodes) {
    const element = node.parentElement;
    // Plotly measures text in an SVG off the page, and a hover label is meant to cover things.
    if (!/[^\s\u200b]/.test(node.data) || element.closest('#js-plotly-tester, .hoverlayer, option, textarea')) continue;
    if (element.matches('details:not([open])')) continue;
    if (!element.checkVisibility({opacityProperty: true, visibilityProperty: true})) continue;
    for (const line of lines(node)) {
      const {shown, lost} = shownPart(element, line);
      if (lost) faults.add(`${quoted(node.data)} is clipped`);
      if (shown.left < shown.right && shown.top < shown.bottom) pieces.push({node, line, shown});
    }
  }
  pieces.sort((a, b) => a.shown.top - b.shown.top);
  pieces.forEach((first, index) => {
    for (let next = index + 1; next < pieces.length && pieces[next].shown.top < first.shown.bottom; next++) {
      const second = pieces[next], text = first.node.parentElement.closest('text');
      if (first.node === second.node || text?.contains(second.node)) continue;
      if (meet(first.shown, second.shown) && overlap(first.line, second.line))
        faults.add(`${[first, second].map(piece => quoted(piece.node.data)).sort().join(' overlaps ')}`);
    }
  });
  return [...faults].sort();
}
"""


def text_faults(page, selector="body"):
    """A sentence for each visible text under `selector`, HTML or SVG, that overlaps another or is clipped.

    Text is clipped if a box hides part of it, even behind an ellipsis, or if it runs off the side
    of the window. Text in a box that scrolls is not. Text drawn on a canvas is not seen.
    """
    return page.evaluate(_FIND_FAULTS, selector)

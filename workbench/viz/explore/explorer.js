// An explorer in the browser. bridge.py puts its state, its outbox, a map's points and Plotly into hidden
// widgets beside the stage, which may reach the page in any order and at any time.

const PLOTLY_CONFIG = {
  displaylogo: false,
  // That button would upload the user's data.
  showSendToCloud: false,
  // Plotly's reset goes back to the first figure's ranges, so autoscale stands in for it.
  // Its picture would lack the key and a map's points, so wb.export stands in for that.
  modeBarButtonsToRemove: ["resetScale2d", "zoomIn2d", "zoomOut2d", "toImage"],
  showTips: false,
  doubleClick: "autosize",
};
const SKELETON = `
  <div class="wb-heading"></div>
  <div class="wb-controls"></div>
  <div class="wb-status"></div>
  <div class="wb-body">
    <div class="wb-busy" role="status" hidden></div>
    <div class="wb-canvas">
      <div class="wb-key"></div>
      <div class="wb-layers"><canvas class="wb-points"></canvas><div class="wb-plot"></div></div>
      <div class="wb-tip" role="tooltip" hidden></div>
    </div>
    <div class="wb-details" data-lm-suppress-shortcuts></div>
  </div>`;

// A promise of Plotly, which all explorers on the page share.
let plotlyLoading;

async function loadPlotly(packed) {
  const gzipped = await fetch(`data:application/gzip;base64,${packed}`);
  const source = await new Response(gzipped.body.pipeThrough(new DecompressionStream("gzip"))).blob();
  // As a module, Plotly is parsed without blocking the page.
  // Plotly 5's script exports itself only if it finds both of these names.
  const before = "const exports = {}, module = { exports };\n";
  const after = "\nexport default module.exports;";
  const url = URL.createObjectURL(new Blob([before, source, after], { type: "text/javascript" }));
  try {
    return (await import(url)).default;
  } finally {
    URL.revokeObjectURL(url);
  }
}

// A control is changed in place, so that a new state does not interrupt typing or dragging.
class Control {
  constructor({ kind, label, wide, placeholder }, onChange) {
    const types = { slider: "range", switch: "checkbox", entry: "text" };
    this.kind = kind;
    this.input = kind === "menu" ? element("select") : element("input", { type: types[kind] });
    this.input.setAttribute("aria-label", label);
    // JupyterLab would take keys as commands, so that "dd" in a menu would delete the cell.
    this.input.setAttribute("data-lm-suppress-shortcuts", "");
    if (placeholder) this.input.placeholder = placeholder;
    this.readout = element("output");
    const className = `wb-control wb-${kind}${wide ? " wb-wide" : ""}`;
    this.node = element("label", { className }, element("span", {}, label), this.input);
    if (kind === "slider") this.node.append(this.readout);
    const commit = () => {
      if (this.read() === this.value) return;
      this.show(this.options, this.read());
      onChange(this.value);
    };
    this.input.addEventListener(kind === "slider" ? "input" : "change", commit);
    // In JupyterLab, Enter does not raise a change event.
    this.input.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && commit());
  }

  read() {
    if (this.kind === "slider") return this.options[this.input.value][0];
    return this.kind === "switch" ? this.input.checked : this.input.value;
  }

  show(options, value) {
    if (JSON.stringify(options) !== JSON.stringify(this.options)) {
      if (this.kind === "slider") this.input.max = options.length - 1;
      else this.input.replaceChildren(...options.map(([key, text]) => new Option(text, key)));
    } else if (value === this.value) {
      return;
    }
    Object.assign(this, { options, value });
    if (this.kind === "slider") {
      const place = options.findIndex(([key]) => key === value);
      if (place >= 0) [this.input.value, this.readout.value] = [place, options[place][1]];
    } else {
      this.input[this.kind === "switch" ? "checked" : "value"] = value;
    }
  }
}

class Stage extends HTMLElement {
  connectedCallback() {
    // Widgets are found by their stock classes. Those that the kernel adds come some time later.
    this.root = this.closest(".widget-vbox");
    this.classList.add("tex2jax_ignore", "mathjax_ignore");
    // A notebook takes cells off the page and puts them back, so this starts from nothing.
    this.replaceChildren();
    this.controls = new Map();
    this.bulk = new Map();
    this.state = this.source = this.plot = this.nextFocus = this.drawn = null;
    const refresh = () => this.refresh();
    // JupyterLab hides the page when its theme changes, and shows it again in the next frame. That is too brief for a resize.
    const refreshOnceShown = () => requestAnimationFrame(refresh);
    this.observers = [new MutationObserver(refresh), new ResizeObserver(refresh), new MutationObserver(refreshOnceShown)];
    this.observers[0].observe(this.root, { childList: true, subtree: true });
    this.observers[1].observe(this);
    this.observers[2].observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
    this.onclick = (event) => {
      const link = event.target.closest("[data-settings]");
      if (!link) return;
      this.nextFocus = link.dataset.thenFocus;
      this.send({ kind: "link", settings: JSON.parse(link.dataset.settings) });
    };
    this.onsubmit = (event) => {
      event.preventDefault();
      // The fields fill one of the form's settings. A button's value comes last, and so prevails.
      const form = event.target;
      const settings = JSON.parse(form.dataset.base);
      Object.assign(settings[form.dataset.fills], Object.fromEntries(new FormData(form, event.submitter)));
      this.send({ kind: "link", settings });
    };
    this.onchange = ({ target }) => {
      if (target.type === "radio" && target.form?.checkValidity()) target.form.requestSubmit();
    };
    // A drawing's parts are no real buttons, and in JupyterLab Enter neither clicks nor submits.
    this.onkeydown = (event) => {
      const { target, key } = event;
      if (!target.closest(".wb-details") || event.isComposing || event.shiftKey || event.ctrlKey || event.metaKey) return;
      if (target.matches('button, [role="button"]') && (key === "Enter" || (key === " " && !target.matches("button")))) {
        target.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
      } else if (target.form && key === "Enter") {
        target.form.requestSubmit();
      } else {
        return;
      }
      event.preventDefault();
      event.stopPropagation();
    };
  }

  disconnectedCallback() {
    for (const observer of this.observers) observer.disconnect();
    // Plotly keeps a figure in memory until it is told.
    const plot = this.plot;
    if (plot) Promise.resolve(this.drawing).then(() => this.Plotly.purge(plot));
  }

  part(name) {
    return this.root.querySelector(`.wb-${name}`);
  }

  get outbox() {
    return this.root.querySelector(".widget-text input");
  }

  // One drawing at a time, and each of the newest state.
  refresh() {
    this.drawing = Promise.resolve(this.drawing)
      .then(() => this.catchUp())
      .catch((error) => this.fail(error));
  }

  async catchUp() {
    if (!this.part("plotly") || !this.outbox) return;
    plotlyLoading ??= loadPlotly(this.part("plotly").textContent);
    this.Plotly = await plotlyLoading;
    await this.dragEnded;
    // Plotly cannot measure text in a hidden tab. Showing the tab is a resize.
    if (!this.isConnected || !this.clientWidth) return;
    const source = this.part("state");
    if (source && source !== this.source) {
      const state = JSON.parse(source.textContent);
      if (!this.readBulk(state.bulk)) return;
      this.source = source;
      await this.draw(state);
    } else if (this.state && this.surroundings !== this.drawnIn) {
      await this.drawFigure();
    }
  }

  // Whether these versions of the large parts have all arrived. Each is read only once.
  readBulk(versions) {
    const carriers = Object.keys(versions).map((name) => [name, this.part(`bulk-${name}`)]);
    if (carriers.some(([name, carrier]) => carrier?.dataset.version !== String(versions[name]))) return false;
    for (const [name, carrier] of carriers) {
      const version = versions[name];
      if (this.bulk.get(name)?.version !== version) this.bulk.set(name, { version, part: unpacked(carrier.textContent) });
    }
    return true;
  }

  get theme() {
    const style = getComputedStyle(this);
    const color = (name) => style.getPropertyValue(`--wb-${name}`).trim();
    return { font: style.fontFamily, text: color("text"), quiet: color("quiet"), line: color("line") };
  }

  // What a figure's layout depends on, besides the figure.
  get surroundings() {
    return JSON.stringify([this.plot.clientWidth, this.theme]);
  }

  async draw(state) {
    const first = !this.plot;
    if (first) {
      this.innerHTML = SKELETON;
      this.plot = this.part("plot");
      this.layer = new PointLayer(this.part("points"), this.plot);
    }
    // The text and the figure change in one task, so the page never paints one without the other.
    this.part("heading").innerHTML = state.heading;
    this.part("status").innerHTML = state.error;
    this.showDetails(state, first);
    this.state = state;
    this.showControls();
    const plot = this.plot;
    await this.drawFigure();
    if (first) this.listen(plot);
  }

  async drawFigure() {
    const { plot, theme, layer } = this;
    const { figure, points } = this.state;
    this.drawnIn = this.surroundings;
    // A click on a map changes only its rings, which Plotly does not draw.
    const wanted = JSON.stringify([figure, this.drawnIn]);
    if (wanted !== this.drawn) {
      const { data, layout } = fitted(figure, plot.clientWidth, theme);
      if (plot.layout?.dragmode) layout.dragmode = plot.layout.dragmode;
      const toggle = (place) => {
        const hidden = plot.data[place].visible === "legendonly";
        this.Plotly.restyle(plot, { visible: hidden || "legendonly" }, [place]);
      };
      this.part("key").replaceChildren(...keyOf(figure, toggle));
      this.showTip([]);
      await this.Plotly.react(plot, data, layout, PLOTLY_CONFIG);
      this.drawn = wanted;
    }
    layer.show(points, Object.fromEntries([...this.bulk].map(([name, { part }]) => [name, part])), theme);
  }

  // Beside the mouse, and always within the figure.
  showTip(lines, mouse) {
    const tip = this.part("tip");
    tip.hidden = !lines.length;
    if (tip.hidden) return;
    tip.replaceChildren(...lines.map((line) => element("div", {}, line)));
    const room = this.part("canvas").getBoundingClientRect();
    const [x, y] = [mouse.clientX - room.left, mouse.clientY - room.top];
    const below = y + 14 + tip.offsetHeight < room.height;
    tip.style.left = `${Math.max(0, Math.min(x + 14, room.width - tip.offsetWidth - 4))}px`;
    tip.style.top = `${below ? y + 14 : Math.max(0, y - 14 - tip.offsetHeight)}px`;
  }

  // Unchanged details stay, with what was typed into them. New ones get the keyboard's focus back.
  showDetails(state, first) {
    const details = this.part("details");
    const focused = details.contains(document.activeElement) ? document.activeElement : null;
    if (first || state.details !== this.state.details) details.innerHTML = state.details;
    const wanted = this.nextFocus ?? focused?.dataset.focus;
    if (!state.busy) this.nextFocus = null;
    if (!focused || !wanted) return;
    const next = [...details.querySelectorAll("[data-focus]")].find(({ dataset }) => dataset.focus === wanted);
    if (!next || next === document.activeElement) return;
    next.focus();
    if (next.type === "text") next.select();
  }

  // The old figure must not stay under the new heading.
  fail(error) {
    if (this.failure === error) return;
    this.failure = error;
    console.error(error);
    this.state = this.plot = this.drawn = null;
    this.controls.clear();
    const message = `The explorer could not be drawn. Reload the page. ${error}`;
    this.replaceChildren(element("div", { className: "wb-error", role: "alert" }, message));
  }

  get unanswered() {
    return JSON.parse(this.outbox.value).filter(({ id }) => !this.state.answered.includes(id));
  }

  showControls() {
    const unanswered = this.unanswered;
    const nodes = this.state.controls.map((control) => {
      const { name, options, value } = control;
      if (!this.controls.has(name)) {
        const moved = (value) => this.send({ kind: "control", name, value });
        this.controls.set(name, new Control(control, moved));
      }
      const shown = this.controls.get(name);
      const waiting = unanswered.findLast((gesture) => gesture.name === name);
      shown.show(options, waiting ? waiting.value : value);
      shown.node.classList.toggle("wb-waiting", Boolean(waiting));
      return shown.node;
    });
    const row = this.part("controls");
    for (const node of [...row.children]) if (!nodes.includes(node)) node.remove();
    nodes.forEach((node, place) => row.children[place] === node || row.insertBefore(node, row.children[place] ?? null));

    this.setAttribute("aria-busy", unanswered.length > 0);
    this.part("busy").hidden = !unanswered.length;
    this.part("busy").textContent = unanswered.length ? this.state.busy || "Waiting for the kernel…" : "";
  }

  send(gesture) {
    const gestures = this.unanswered;
    // Of a slider's many steps, only the last needs computing.
    if (gesture.name && gestures.at(-1)?.name === gesture.name) gestures.pop();
    const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
    this.outbox.value = JSON.stringify([...gestures, { ...gesture, id, revision: this.state.revision }]);
    this.outbox.dispatchEvent(new Event("input", { bubbles: true }));
    this.showControls();
  }

  listen(plot) {
    this.listenForPointing(plot);
    this.listenForAdjustments(plot);

    // Plotly also announces a selection when it redraws under an old outline.
    let lassoing = false;
    plot.on("plotly_selecting", () => (lassoing = true));
    plot.on("plotly_selected", (event) => {
      const rows = lassoing && event ? this.layer.select(event) : null;
      lassoing = false;
      if (rows === null) return;
      // The next drawing takes the outline away.
      this.drawn = null;
      this.send({ kind: "lasso", rows });
    });

    // A swipe scrolls the page. Plotly gets it only just after one of its tools was chosen.
    let toolChosen = false;
    plot.on("plotly_relayout", (changes) => (toolChosen ||= "dragmode" in changes));
    const keepFromPlotly = (event) => {
      if (!toolChosen) event.stopPropagation();
      toolChosen = false;
    };
    plot.addEventListener("touchstart", keepFromPlotly, { capture: true, passive: true });

    // A state that arrives during a drag waits, so that the drag ends on the figure it began on.
    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.dragEnded = new Promise((resolve) => {
        const ending = new AbortController();
        const end = () => (ending.abort(), setTimeout(resolve));
        for (const name of ["pointerup", "pointercancel", "blur"]) {
          window.addEventListener(name, end, { signal: ending.signal });
        }
      });
    });
  }

  listenForPointing(plot) {
    const { layer } = this;
    // Plotly's own label cannot wrap, so it is hidden, and its lines are shown in ours.
    let plotlyHovers = false;
    plot.on("plotly_hover", ({ points: [{ data, pointNumber }], event }) => {
      const names = data.meta?.rows ? [data.meta.rows[pointNumber[0]], data.meta.columns[pointNumber[1]]] : [];
      const lines = plot.querySelectorAll(".hovertext .nums:not(:has(.line)), .hovertext .nums .line");
      plotlyHovers = true;
      this.showTip([...names, ...[...lines].map(({ textContent }) => textContent)], event);
    });
    plot.on("plotly_unhover", () => ((plotlyHovers = false), this.showTip([])));
    plot.on("plotly_click", ({ points: [point] }) => {
      this.send({ kind: "click", trace: point.curveNumber, point: point.pointNumber });
    });

    plot.addEventListener("mousemove", (event) => {
      const row = event.buttons ? null : layer.rowAt(event);
      if (row !== null || !plotlyHovers) this.showTip(row === null ? [] : layer.described(row), event);
    });
    plot.addEventListener("mouseleave", () => this.showTip([]));
    let pressed = null;
    plot.addEventListener("pointerdown", (event) => (pressed = event));
    plot.addEventListener("click", (event) => {
      const still = pressed && Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) < 8;
      const row = still ? layer.rowAt(event) : null;
      pressed = null;
      if (row !== null) this.send({ kind: "point", row });
    });
  }

  listenForAdjustments(plot) {
    const adjusted = () => {
      const axes = Object.entries(plot.layout).filter(([name, axis]) => /^[xy]axis/.test(name) && !axis.autorange);
      const ranges = Object.fromEntries(axes.map(([name, axis]) => [name, axis.range]));
      const hidden = plot.data.flatMap((trace, place) => (trace.visible === "legendonly" ? [place] : []));
      this.drawn = null;
      this.layer.paint();
      this.send({ kind: "adjust", ranges, hidden });
    };
    plot.on("plotly_relayout", (changes) => /range/.test(Object.keys(changes)) && adjusted());
    plot.on("plotly_restyle", ([changes]) => "visible" in changes && adjusted());
    // The points follow the axes while these are dragged.
    plot.on("plotly_relayouting", () => this.layer.paint());
  }
}

function defineStage(name) {
  if (!customElements.get(name)) customElements.define(name, Stage);
}

// FigureWidget reports the mouse through one synced value, in which a hover overwrites a click or a
// lasso that is still waiting for the kernel. Messages queue instead, so none is lost.
const REPLACED = ["click", "hover", "unhover", "selecting", "selected", "deselect"];

function listen(plot, model) {
  for (const name of REPLACED) plot.removeAllListeners(`plotly_${name}`);
  const send = (kind, points) => {
    const byTrace = {};
    for (const own of points) (byTrace[own.curveNumber] ??= []).push(own.pointNumber);
    model.send({ kind, points: byTrace, revision: plot.layout.editrevision });
  };
  plot.on("plotly_click", (event) => send("click", event.points.slice(0, 1)));

  // Plotly also announces a selection when it redraws under an old outline.
  let dragged = false;
  plot.on("plotly_selecting", () => (dragged = true));
  plot.on("plotly_selected", (event) => {
    if (dragged && event) send("lasso", event.points);
    dragged = false;
  });
}

function render({ model, el }) {
  // Either widget may be drawn first.
  const attach = () => {
    const plot = el.closest(".wb-canvas")?.querySelector(".js-plotly-plot");
    if (plot?.on) listen(plot, model);
  };
  document.addEventListener("plotlywidget-after-render", attach);
  // It fires once this element is on the page.
  const observer = new ResizeObserver(attach);
  observer.observe(el);
  return () => {
    observer.disconnect();
    document.removeEventListener("plotlywidget-after-render", attach);
  };
}

export default { render };

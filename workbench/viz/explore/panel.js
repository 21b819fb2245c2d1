function render({ model, el }) {
  el.classList.add("wb-panel", "tex2jax_ignore", "mathjax_ignore");
  const draw = () => {
    el.innerHTML = model.get("html");
  };
  draw();
  model.on("change:html", draw);
  el.addEventListener("click", (event) => {
    const link = event.target.closest("[data-settings]");
    if (link) model.send(JSON.parse(link.dataset.settings));
  });
}

export default { render };

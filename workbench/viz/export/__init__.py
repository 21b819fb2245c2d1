"""Figures and tables for a paper. `api.export` is the one public function.

`renaming` applies the user's labels and colours. `panels` reads a Plotly figure and refuses what
`supported` does not list; `binning`, `quartiles` and `text_templates` work out what Plotly leaves to
the browser. `page` redraws it with the parts in `drawing/`, and `sidecars` writes the file beside its
`figure_data` and `provenance`. `paper_tables` gives a result's table its printed form, which `tables`
writes.
"""

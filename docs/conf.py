"""The manual as a site: `make docs`."""

project = "injection-workbench"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False

# The pages are also read in the repository, so they link to headings by GitHub's anchors.
myst_heading_anchors = 4
# Docstrings put code between single backticks, as the pages do.
default_role = "literal"
# Pygments has no lexer for the data files in docs/data.md.
suppress_warnings = ["misc.highlighting_failure"]

autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
add_module_names = False
# Curly quotes would spoil code such as "g-retriever" in a docstring's prose.
smartquotes = False
# scikit-learn adds these to every estimator, with links into its own manual.
autodoc_default_options = {
    "exclude-members": "set_fit_request,set_predict_request,set_score_request,set_transform_request"
}

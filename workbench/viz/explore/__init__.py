"""Linked explorers for JupyterLab. A scene turns settings into a view, and `Explorer` shows it."""

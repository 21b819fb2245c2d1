"""Figures and tables for a paper. `api.export` is the one public function."""

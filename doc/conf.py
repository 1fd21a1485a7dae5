"""Sphinx settings. Nothing here needs the network."""

import skssm

project = "skssm"
copyright = "2026, the skssm developers"
release = skssm.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "pydata_sphinx_theme"
html_theme_options = {"header_links_before_dropdown": 4}
html_show_sourcelink = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"quickstart\.py",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": float("inf"),
    "capture_repr": (),
}


def unlink_scikit_learn(app, env, node, text):
    """Show as text what an inherited docstring links to in scikit-learn's manual."""
    return text if "docstring of sklearn." in str(node.parent.source) else None


def setup(app):
    app.connect("missing-reference", unlink_scikit_learn)

"""Sphinx settings. Build the manual with `sphinx-build docs docs/_build`."""

project = "infomax"
author = "The infomax developers"
copyright = f"2027, {author}"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
default_role = "literal"
napoleon_use_ivar = True

"""The Python half of the API reference. scripts/build-reference runs Sphinx with it."""

project = "metafx"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# As in the headers, a name in single backquotes is code, and a link if the reference has it.
default_role = "py:obj"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_class_signature = "separated"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_show_copyright = False
html_copy_source = False
html_sidebars = {"**": ["searchfield.html", "localtoc.html"]}
html_theme_options = {"page_width": "1200px", "sidebar_width": "260px", "body_max_width": "none"}

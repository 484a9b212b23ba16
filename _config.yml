title: Filling the Gaps
author: The Filling the Gaps authors
copyright: "2027"
exclude_patterns: [".*", _build]

# `make book` runs the chapters itself. Jupyter Book's cache would not see a change in the package.
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, dollarmath]

html:
  extra_footer: Text under CC BY 4.0, code under the MIT licence. Data sets keep their own terms.

latex:
  latex_engine: xelatex
  use_jupyterbook_latex: false
  latex_documents:
    targetname: filling-the-gaps.tex

sphinx:
  recursive_update: true
  config:
    # Listed in full to leave out Thebe, which needs a network and breaks a script on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - numpydoc
      - sphinx-mathjax-offline
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - tools.extension
      - tools.reference
    language: en_GB
    numfig: false
    myst_heading_anchors: 3
    default_role: literal
    autodoc_typehints: none
    # tools/reference.py writes the pages, since the table of contents is not to list them.
    autosummary_generate: false
    numpydoc_class_members_toctree: false
    toc_object_entries: false
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_additional_pages: { search: search.html }
    # The book has its own index, and each chapter offers its own notebooks.
    html_use_index: false
    html_copy_source: false
    # An equation is then as wide on every machine, whatever its fonts.
    mathjax3_config:
      chtml: { matchFontHeight: false }
    html_theme_options:
      # With the default, the menu button does nothing on a phone.
      navbar_persistent: []
      use_download_button: false
      logo:
        text: Filling the Gaps
    latex_elements:
      papersize: a4paper
      extraclassoptions: openany,oneside
      fncychap: ""
      fontpkg: |
        \setmainfont{TeX Gyre Pagella}
        \setsansfont{TeX Gyre Heros}[Scale=MatchLowercase]
        \setmonofont{DejaVu Sans Mono}[Scale=0.85]
      sphinxsetup: verbatimwithframe=false, VerbatimColor={gray}{0.96}
      fvset: \fvset{fontsize=\footnotesize}
      makeindex: ""
      printindex: ""
      # Chapters and figures carry their own typed numbers. Links are upright, since italics define.
      # With a lower \tymax, one long cell cannot squeeze a table's other columns.
      preamble: |
        \usepackage{adjustbox, booktabs, caption, multicol}
        \newcolumntype{T}{L}
        \AtBeginDocument{\setlength{\tymax}{0.8\textwidth}}
        \protected\def\sphinxcrossref#1{#1}
        \protected\def\sphinxsamedocref#1{#1}
        \newenvironment{sphinxclasscolumns}{\begin{multicols}{2}\small\raggedright}{\end{multicols}}
        \NewDocumentEnvironment{sphinxclasstrail}{+b}{}{}
        \captionsetup{labelformat=empty, font=small}
        \AtBeginDocument{\setcounter{secnumdepth}{-2}\setcounter{tocdepth}{1}}
      figure_align: H

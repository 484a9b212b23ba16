"""The Sphinx extension that makes at build time what a plain notebook cannot hold.

`anchors` marks what can be linked to, `links` turns its mentions into links, `lookup` writes the
index, `search` indexes the text, `furniture` adds each page's buttons and downloads, and `tables`
sets the tables in print.
"""

from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx

from tools.extension import anchors, furniture, links, lookup, search, tables
from tools.extension.book import Book


def setup(app: Sphinx) -> None:
    book = Book(app)

    def read(app: Sphinx, doctree: nodes.document) -> None:
        for step in anchors.mark, links.make, lookup.complete, furniture.add, tables.typeset:
            step(book, doctree)

    def finish(app: Sphinx, error: Exception | None) -> None:
        if book.is_web and not error:
            search.write(book)

    app.config.templates_path.append(str(Path(__file__).with_name("templates")))
    # Sphinx would otherwise build a search index of its own.
    app.connect("builder-inited", lambda app: setattr(app.builder, "search", False))
    app.connect("env-before-read-docs", lambda app, env, names: book.put_in_order(names))
    # After Sphinx's own handlers, which take the headings for the menus.
    app.connect("doctree-read", read, priority=900)
    app.connect("missing-reference", lambda app, env, node, text: book.resolve(node, text))
    app.connect("html-page-context", furniture.add_buttons, priority=900)
    app.connect("build-finished", finish)

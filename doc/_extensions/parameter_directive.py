"""Define ``.. parameter-table::``, which inserts each method's default parameters."""

import csv
import io

from parameter_table import TABULATED_METHODS, build_parameter_table
from sphinx.util.docutils import SphinxDirective


class ParameterTableDirective(SphinxDirective):
    def run(self):
        self.env.note_reread()  # the defaults come from many modules, which Sphinx does not track
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        writer.writerow(["Parameter", *TABULATED_METHODS])
        for name, cells in build_parameter_table().items():
            writer.writerow([f"``{name}``", *cells.values()])
        lines = [":header-rows: 1", "", *buffer.getvalue().splitlines()]
        return self.parse_text_to_nodes("\n   ".join([".. csv-table::", *lines]))


def setup(app):
    app.add_directive("parameter-table", ParameterTableDirective)
    return {"parallel_read_safe": True}

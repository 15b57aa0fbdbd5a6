"""Define ``.. results:: NAME``, which inserts the table `result_tables.TABLE_BUILDERS[NAME]`."""

import csv
import io

import result_tables
from sphinx.util.docutils import SphinxDirective


class ResultsDirective(SphinxDirective):
    required_arguments = 1

    def run(self):
        self.env.note_dependency(str(result_tables.RESULTS_PATH))
        build_table = result_tables.TABLE_BUILDERS[self.arguments[0]]
        buffer = io.StringIO()
        csv.writer(buffer).writerows(build_table(result_tables.load_results()))
        lines = [":header-rows: 1", "", *buffer.getvalue().splitlines()]
        return self.parse_text_to_nodes("\n   ".join([".. csv-table::", *lines]))


def setup(app):
    app.add_directive("results", ResultsDirective)
    return {"parallel_read_safe": True}

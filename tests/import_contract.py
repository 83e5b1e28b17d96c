"""A kind of contract for import-linter, which has none that knows the standard library."""

import sys
from fnmatch import fnmatch

from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryOnly(Contract):
    modules = fields.ListField(subfield=fields.StringField())
    exceptions = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        own = {
            "optimizer",
            *self.modules,
            *(name for top in self.modules for name in graph.find_descendants(top)),
        }
        outside = [
            f"{importer} -> {imported}"
            for importer in sorted(own)
            for imported in graph.find_modules_directly_imported_by(importer) - own
            if imported not in sys.stdlib_module_names
        ]
        broken = [line for line in outside if not any(fnmatch(line, allowed) for allowed in self.exceptions)]
        return ContractCheck(kept=not broken, metadata={"broken": broken})

    def render_broken_contract(self, check):
        for line in check.metadata["broken"]:
            output.print_error(line)

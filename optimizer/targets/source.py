"""A program as read, and its candidates as patched copies."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Access, Target, Values
from optimizer.targets.diffs import file_diff
from optimizer.targets.sites import Edit, Site


@dataclass(frozen=True)
class Source:
    root: Path
    entry: str
    files: Mapping[str, bytes]
    """The program and its local imports, by their paths from `root`."""
    targets: tuple[Target, ...]
    access: Access
    imports: frozenset[str]
    """The third-party packages that those files import."""
    has_main: bool
    has_dspy: bool = False
    """Whether a DSPy module is marked."""
    sites: Mapping[str, Site] = field(default_factory=dict, repr=False)
    unread: frozenset[str] = frozenset()

    @property
    def baseline(self) -> Values:
        return {target.name: target.value for target in self.targets}

    def patch(self, values: Values) -> dict[str, bytes]:
        """The files that change when targets take these values. Targets that are not named stay as they are."""
        if unknown := values.keys() - self.sites.keys():
            raise UsageError(f'{self.entry} has no target "{min(unknown)}". It has: {", ".join(self.sites)}.')
        edits: dict[str, set[Edit]] = defaultdict(set)
        for target in self.targets:
            if not same(value := values.get(target.name, target.value), target.value):
                edits[target.file].update(self.sites[target.name].edits(value))
        patched = {}
        for file, changes in edits.items():
            data = self.files[file]
            for start, end, new in sorted(changes, reverse=True):
                data = data[:start] + new + data[end:]
            if data != self.files[file]:
                patched[file] = data
        return patched

    def diff(self, values: Values, prefix: str = "") -> str:
        """The same change as a patch for `git apply`. `prefix` is the path of `root` from where it is applied."""
        folder = f"{prefix.rstrip('/')}/" if prefix not in ("", ".") else ""
        return "".join(
            file_diff(folder + file, self.files[file], new) for file, new in self.patch(values).items()
        )


def same(one: object, other: object) -> bool:
    """Equality, except that True is not 1."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def unreferenced(source: Source) -> list[Target]:
    """The targets that are assigned to a name that nothing reads."""
    return [target for target in source.targets if target.name in source.unread]

"""Writes a winner into the user's own files."""

from collections.abc import Sequence
from pathlib import Path

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.files import write_files
from optimizer.core.values import Values
from optimizer.engine.program.targets.judges import judge_of
from optimizer.engine.program.targets.program import read_program
from optimizer.engine.program.targets.source import same


def apply(
    path: Path,
    baseline: Values,
    values: Values,
    root: Path | None = None,
    import_roots: Sequence[str] | None = None,
    *,
    of_judge: bool = False,
) -> list[Path]:
    """Rewrite the targets whose `values` differ from `baseline`, and return the files that changed.

    The program is read afresh, so edits elsewhere in it are kept. A target that has its new value already
    is left alone: an empty list means that there was nothing to do. A judge's rubric and examples stand in
    one call, so with `of_judge` neither may have been edited.
    """
    source = read_program(path, root, import_roots)
    source = judge_of(source) if of_judge else source
    targets = {target.name: target for target in source.targets}
    changes = {}
    for name, value in values.items():
        if name in baseline and same(value, baseline[name]) and not of_judge:
            continue
        if (target := targets.get(name)) is None:
            raise UsageError(
                f'{path}: the target "{name}" is no longer there, so nothing was written. '
                "Put it back, or start a new run."
            )
        stored = value if target.inside else source.sites[name].stored(value)
        if same(target.value, value) or same(target.value, stored):
            continue
        if not same(target.value, baseline.get(name)):
            raise UsageError(
                f'{source.file_of(target)}, line {target.line}: "{name}" was edited after the run began, '
                "so nothing was written. Undo that edit, or start a new run."
            )
        changes[name] = value
    patch = source.patch(changes)
    for file in patch:
        written = source.root / file
        if (written.read_bytes() if written.exists() else b"") != source.files[file]:
            raise UsageError(f"{file} changed just now, so nothing was written. Try again.")
    try:
        write_files({source.root / file: content for file, content in patch.items()})
    except OSError as error:
        raise OptimizerError(
            f"Cannot write {', '.join(patch)} in {source.root} ({error.strerror}). Nothing was changed."
        ) from None
    return [source.root / file for file in patch]

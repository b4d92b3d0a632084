"""streambnc export"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc import protocol
from streambnc.cli import console, sources
from streambnc.errors import StreamBNCError

if TYPE_CHECKING:
    from streambnc.export.plan import ExportPlan

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")]
Out = Annotated[
    Path, typer.Option("--out", metavar="FILE", help="A .bif, .xmlbif, .bifxml, .xdsl or .net file.")
]
Format = Annotated[
    str | None,
    typer.Option("--format", metavar="NAME", help="bif, xmlbif, xdsl or net, whatever the suffix."),
]
Target = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="NAME", help="The class's name. By default, the column that was learned."
    ),
]
Plain = Annotated[
    bool, typer.Option("--plain", help="Write the plain networks, which answer about any variable.")
]
MaxSize = Annotated[
    float, typer.Option("--max-size", metavar="MIB", min=0, help="Refuse tables that need more than this.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the files, and the names in them, as JSON.")]

_SLOW_TO_READ = 2**20


def export(
    model: Model,
    out: Out,
    plain: Plain = False,
    format: Format = None,
    target: Target = None,
    max_size: MaxSize = 1024,
    as_json: AsJson = False,
) -> None:
    """Write the model as a Bayesian network, for pgmpy, pyAgrum and other programs."""
    if str(out) == "-":
        raise StreamBNCError("--out must name a file")
    sources.check_outputs([model], out=out)

    import streambnc
    from streambnc.export.files import format_of, paths_for, write_files
    from streambnc.export.plan import ExportPlan

    format = format_of(out, format)
    loaded = streambnc.load(model)
    plan = ExportPlan(
        protocol.engine_of(loaded).current(), target or target_of(loaded), plain, safe_names=True
    )
    paths = paths_for(plan, out)
    for path in paths:
        sources.check_outputs([model], out=path)
    write_files(plan, paths, format, max_size)

    if as_json:
        console.print_json(_summary(plan, paths))
    elif plan.is_ensemble:
        how = "count their votes" if plan.view.votes else "average their answers"
        console.say(f"wrote {len(paths):,} members of equal weight, {paths[0]} to {paths[-1]}: {how}")
    else:
        console.say(f"wrote {out}: {len(plan.nodes):,} nodes")
    if format in ("bif", "net") and any(path.stat().st_size > _SLOW_TO_READ for path in paths):
        console.note(
            f"pgmpy is slow to read so large a .{format} file; it reads .xmlbif and .xdsl much faster."
        )
    if plan.conditional:
        console.note(
            "This is a conditional network: it gives the class once every feature and factor node is "
            "observed (factors as 'on'). --plain exports for other queries."
        )


def target_of(model: Any) -> str:
    """The column that the model learned to predict, if it was learned on the command line."""
    from streambnc_connectors.pipeline.checkpoints import RunRecord

    record = RunRecord.of(model)
    return (record and record.target) or getattr(model, "target", "class")


def _summary(plan: ExportPlan, paths: list[Path]) -> dict[str, Any]:
    from streambnc.export.nodes import Kind

    return {
        "files": [{"path": str(path), "weight": 1 / len(paths)} for path in paths],
        "conditional": plan.conditional is not None,
        "nodes": {
            plan.names[key]: {
                "kind": node.kind.name.lower(),
                "name": node.name,
                "states": dict(zip(plan.states(node), node.states(), strict=True)),
            }
            for key, node in plan.nodes.items()
            if node.kind != Kind.LATENT
        },
    }

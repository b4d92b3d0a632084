"""streambnc export"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from streambnc import protocol
from streambnc.cli import console, sources
from streambnc.cli.flags import REQUIRED, Model, flag, json_switch, switch
from streambnc.errors import StreamBNCError, first_few

if TYPE_CHECKING:
    from streambnc.export.plan import ExportPlan

TARGET = flag("The class's name. By default, the column that was learned.", "NAME")
MAX_SIZE = flag("Refuse tables that need more than this.", "MIB", default=1024, min=0)

_SLOW_TO_READ = 2**20


def export(
    model: Model,
    out: Path = flag("An .onnx, .bif, .xmlbif, .bifxml, .xdsl or .net file.", "FILE", default=REQUIRED),
    plain: bool = switch("Write the plain networks, which answer about any variable."),
    format: str | None = flag("onnx, bif, xmlbif, xdsl or net, whatever the suffix.", "NAME"),
    target: str | None = TARGET,
    max_size: float = MAX_SIZE,
    as_json: bool = json_switch("Print the files, and the names in them, as JSON."),
) -> None:
    """Write the model as an ONNX graph, or as a Bayesian network for pgmpy, pyAgrum and other programs."""
    if str(out) == "-":
        raise StreamBNCError("--out must name a file")
    sources.check_outputs([model], out=out)

    import streambnc
    from streambnc.export.files import ONNX, format_of, paths_for, write_files, write_onnx
    from streambnc.export.plan import ExportPlan

    format = format_of(out, format)
    loaded = streambnc.load(model)
    if format == ONNX:
        return _describe_graph(write_onnx(loaded, out, plain, max_size), out, as_json)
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


def target_of(model: Any) -> Any:
    """The column that the model learned to predict, if it was learned on the command line."""
    from streambnc_connectors.pipeline.checkpoints import RunRecord

    record = RunRecord.of(model)
    return (record and record.target) or protocol.target_of(model)


def _describe_graph(graph: Any, out: Path, as_json: bool) -> None:
    from onnx import TensorProto

    inputs = {e.name: TensorProto.DataType.Name(e.type.tensor_type.elem_type).lower() for e in graph.input}
    if as_json:
        console.print_json({"files": [{"path": str(out), "weight": 1}], "inputs": inputs})
    else:
        console.say(f"wrote {out}, which takes {first_few((f'{n} ({t})' for n, t in inputs.items()), 20)}")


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

"""Self-contained pages: style, script and data are inline, and their CSP blocks the rest."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from moorage.model.plan import PlanPreview
from moorage.model.replay import Replay
from moorage.views.html.document import cluster_document
from moorage.views.replay import replay_labels, replay_legend, replay_parts, replay_title
from moorage.views.text import printable

_CLUSTER_SCRIPTS = ("common", "model", "cards", "map", "panels", "details", "queues", "timeline", "cluster")

_templates = Environment(
    loader=PackageLoader("moorage.views.html"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["printable"] = printable


def plan_page(preview: PlanPreview) -> str:
    return cluster_page({"cluster": cluster_document(preview, live=False)}, live=False)


def cluster_page(state: dict[str, Any], *, live: bool) -> str:
    return _page("cluster", state, _own_script(*_CLUSTER_SCRIPTS), live=live)


def replay_page(replays: Sequence[Replay]) -> str:
    from plotly.offline import get_plotlyjs

    series = [
        {
            "label": printable(label),
            "moments": [
                [m.at, m.allocation, m.fragmentation if each.policy else None, m.waiting, m.wait, m.useful]
                for m in each.series
            ],
        }
        for label, each in zip(replay_labels(replays), replays, strict=True)
    ]
    data = {"departures": replays[0].departures, "series": series}
    scripts = get_plotlyjs(), _own_script("common", "replay")
    title, tables = replay_title(replays[0]), replay_parts(replays)
    return _page(
        "replay", data, *scripts, live=False, title=title, tables=tables, legend=replay_legend(replays)
    )


def data_text(data: object) -> str:
    """Return JSON in ASCII with `<` escaped, so that no value can close the enclosing <script>."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _page(name: str, data: object, *scripts: str, **values: object) -> str:
    digests = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts)
    return _templates.get_template(f"{name}.html").render(
        style=Markup(_static("common.css") + _static(f"{name}.css")),
        scripts=[Markup(each) for each in scripts],
        script_sources=" ".join(f"'sha256-{digest}'" for digest in digests),
        data=Markup(data_text(data)),
        **values,
    )


def _own_script(*names: str) -> str:
    return '"use strict";\n' + "\n".join(_static(f"{name}.js") for name in names)


def _static(name: str) -> str:
    return files("moorage.views.html").joinpath("static", name).read_text("utf-8")

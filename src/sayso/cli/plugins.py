"""`sayso plugins`."""

import typer

from sayso.cli.console import AsJson, emit, note, project_tables, table
from sayso.project import plugins
from sayso.store.locations import PROJECT_FILE

app = typer.Typer()


@app.command("list")
def list_plugins(as_json: AsJson = False) -> None:
    """List the installed plugins, and whether this project enables them. No plugin is imported."""
    on = project_tables().get("plugins", ())
    installed = plugins.installed()
    for name in sorted(set(on) - {plugin.name for plugin in installed}):
        note(f"{PROJECT_FILE} names the plugin {name!r}, which is not installed.")
    if as_json:
        emit([{**vars(plugin), "enabled": plugin.name in on} for plugin in installed])
        return
    rows = [(each.name, each.name in on, each.package, each.version, each.summary) for each in installed]
    empty = "No plugin is installed. `sayso new plugin NAME` makes one."
    table(("plugin", "on", "package", "version", "description"), rows, empty=empty)

"""`sayso serve`."""

from typing import Annotated

import typer

from sayso.core.errors import extra

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 means all addresses.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free port.")] = 8080,
    reload: Annotated[bool, typer.Option("--reload", help="Start again when code or sayso.toml changes.")] = False,
) -> None:
    """Serve the admin UI, the API, the MCP gateway and A2A."""
    with extra("server"):
        from sayso.server import running
    from sayso.store.locations import project_folder

    with running.listen(host, port) as listener:
        (running.serve_reloading if reload else running.serve)(project_folder(), listener, host)

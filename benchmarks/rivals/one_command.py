"""The least that a Typer application can be."""

import typer

app = typer.Typer()


@app.command()
def greet(name: str = "world") -> None:
    """Say hello."""
    print(f"Hello, {name}.")


app()

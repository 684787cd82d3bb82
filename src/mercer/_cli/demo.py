"""`mercer demo`."""

import contextlib
import tempfile

from sklearn.datasets import load_wine

from mercer._cli import terminal
from mercer._cli.commands import mercer
from mercer._files.signals import cleaning_up


def demo(as_json: bool) -> None:
    """Run the everyday commands on the wine data that comes with scikit-learn, in a folder that is then removed."""
    wines = load_wine(as_frame=True)
    table = wines.data.assign(cultivar=wines.target.map(dict(enumerate("ABC"))))
    commands = ["fit wines.csv --target cultivar -o wines.mercer", "predict wines.mercer new.csv --probabilities"]
    folder = tempfile.TemporaryDirectory()
    with cleaning_up(folder.cleanup), contextlib.chdir(folder.name):
        table.drop(table.index[::60]).to_csv("wines.csv", index=False)
        table[::60].drop(columns="cultivar").to_csv("new.csv", index=False)
        for command in [f"{commands[0]} --json"] if as_json else commands:
            if not as_json:
                terminal.show(["", f"$ mercer {command}"])
            mercer.main(command.split(), "mercer", standalone_mode=False)

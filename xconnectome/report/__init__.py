"""The offline HTML report."""

from pathlib import Path


def write_report(folder: str | Path) -> Path:
    """Write ``report.html`` and ``figures/`` from the stores of a finished ``xconnectome run``.

    Args:
        folder: The run's output folder.

    Returns:
        The path of the report, which is one file that needs no network.
    """
    from xconnectome.report.drawing import Drawing
    from xconnectome.report.page import write

    return write(Path(folder).expanduser(), Drawing())

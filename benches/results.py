"""The JSON file of a side-by-side run. A workload that is run again replaces its own rows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from summary import Row


class Results:
    """Starts from what `path` holds. Without a path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        document = json.loads(path.read_text()) if path and path.exists() else {}
        self.method: dict[str, Any] = document.get("method", {})
        self.runs: dict[str, Mapping[str, Any]] = document.get("runs", {})
        self.rows = [Row(**row) for row in document.get("results", [])]

    def replace(self, workload: str, rows: Sequence[Row], run: Mapping[str, Any]) -> None:
        measured = {row.workload for row in rows}
        self.rows = [*(row for row in self.rows if row.workload not in measured), *rows]
        self.runs[workload] = run
        if self._path:
            head = json.dumps({"version": 1, "method": self.method, "runs": self.runs}, indent=1)
            lines = ",\n".join(json.dumps(vars(row)) for row in self.rows)
            partial = self._path.with_suffix(".partial")
            partial.write_text(f'{head[:-2]},\n "results": [\n{lines}\n]}}\n')
            partial.replace(self._path)

    def find(self, case: str, figure: str) -> Row | None:
        return next((it for it in self.rows if (it.workload, it.figure) == (case, figure)), None)

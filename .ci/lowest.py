"""Prints pip constraints that hold each declared dependency at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        if bound := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")

"""Prints the table in docs/models.md from `tensorferry models`. Usage: model_table.py PROGRAM"""

import json
import subprocess
import sys


def main() -> None:
    listed = subprocess.run([sys.argv[1], "models", "--json"], capture_output=True, check=True)
    rows: dict[tuple[str, str], list[str]] = {}
    for model in json.loads(listed.stdout)["models"]:
        key = (model["family"], ", ".join(model["supports"]))
        rows.setdefault(key, []).append(f"`{model['name']}`")
    print("| Family | Models | Supports |\n|---|---|---|")
    for (family, supports), names in rows.items():
        print(f"| {family} | {', '.join(names)} | {supports} |")


if __name__ == "__main__":
    main()

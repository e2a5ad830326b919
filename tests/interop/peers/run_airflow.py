"""Runs dags/dag.py once for each conf in confs.json, and writes what came of it to runs.json."""

import json
import runpy
from pathlib import Path

from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

dag = runpy.run_path(str(Path("dags/dag.py").resolve()))["dag"]
runs = {}
for name, conf in json.loads(Path("confs.json").read_text()).items():
    run = dag.test(run_conf=conf, logical_date=None)
    tasks = {t.task_id: {"state": t.state, "tries": t.try_number} for t in run.get_task_instances()}
    with create_session() as session:
        for xcom in session.scalars(select(XComModel).where(XComModel.run_id == run.run_id)):
            tasks[xcom.task_id][xcom.key] = xcom.value
    runs[name] = {"state": run.state, "tasks": tasks}
Path("runs.json").write_text(json.dumps(runs))

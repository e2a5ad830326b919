"""The checks as Airflow tasks. A run's conf is the trigger document."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry import _shares
from tensorferry.errors import InputError
from tensorferry.results import Report

try:
    from airflow.sdk import BaseOperator, chain
except ImportError:  # Airflow 2.
    from airflow.models.baseoperator import BaseOperator, chain
try:
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # It moved there in the course of Airflow 3.
    from airflow.exceptions import AirflowFailException

__all__ = ["CheckOperator", "check_tasks"]


class CheckOperator(BaseOperator):
    """Runs one check, and adds it to the report of the checks directly upstream.

    The report so far is the XCom `report`, also when the task fails, and goes to the trigger's
    `report_gcs_dir`. A finding or bad input fails the task for good; a failure of the disk or the
    network is left to its `retries`. A check that lacks its inputs is SKIPPED in the report, and
    lets the run go on.

    Args:
        check: shapes, trace, values, config, compare or forward. It is the default `task_id`.
        options: Those of `tensorferry.validate`, which override the trigger's fields. Templated.
    """

    template_fields = ("options",)

    def __init__(
        self, *, check: str, options: Mapping[str, Any] | None = None, **arguments: Any
    ) -> None:
        if check not in _shares.CHECKS:
            raise InputError(f"'{check}' is not a check. They are: {','.join(_shares.CHECKS)}.")
        super().__init__(**{"task_id": check, **arguments})
        self.check = check
        self.options = dict(options or {})

    def execute(self, context: Mapping[str, Any]) -> None:
        task, conf = context["ti"], context["dag_run"].conf
        if not conf:
            raise AirflowFailException("The run has no conf. Give it the trigger document.")
        shares: dict[str, str] = {}
        for earlier in self.upstream_list:
            if isinstance(earlier, CheckOperator):
                shares |= task.xcom_pull(task_ids=earlier.task_id, key="shares") or {}
        try:
            report = self._validate(conf, shares)
        except InputError as error:
            raise AirflowFailException(str(error)) from None
        task.xcom_push("report", json.loads(json.dumps(report)))
        task.xcom_push("shares", shares)
        self.log.info("%s", report)
        if not report:
            raise AirflowFailException(report["error_message"])

    def _validate(self, conf: Mapping[str, Any], shares: dict[str, str]) -> Report:
        # The folder is private, since the trigger may hold a token.
        with tempfile.TemporaryDirectory(prefix="tensorferry-") as folder:
            trigger = os.path.join(folder, "conf.json")
            with open(trigger, "w", encoding="utf-8") as file:
                json.dump(conf, file, indent=1)
            options = self.options | {"trigger": trigger}
            path = options.pop("path", None)
            shares[self.check] = _shares.measure(path, self.check, "1/1", options) or ""
            return _shares.merge(path, shares.values(), options | {"checks": list(shares)})


def check_tasks(checks: Sequence[str] = _shares.CHECKS, **arguments: Any) -> list[CheckOperator]:
    """A task for each check in the current DAG, each of which waits for the one before to pass."""
    tasks = [CheckOperator(check=check, **arguments) for check in checks]
    chain(*tasks)
    return tasks

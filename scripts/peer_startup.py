"""Keeps the peers from looking for a cloud's metadata server and from reporting their use.

peer-env.sh makes each peer's Python import this before anything else, however it is started.
"""

import os

os.environ.update(
    NO_GCE_CHECK="true",
    TPU_SKIP_MDS_QUERY="1",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    VLLM_NO_USAGE_STATS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    OTEL_SDK_DISABLED="true",
    SCARF_ANALYTICS="false",
    AIRFLOW__USAGE_DATA_COLLECTION__ENABLED="False",
)

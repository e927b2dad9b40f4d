import os

# Before any library reads them.
os.environ.update(
    ANONYMIZED_TELEMETRY="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Keeps Ray on loopback, on Linux too.
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)

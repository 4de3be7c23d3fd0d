"""The doctor's trial start of a container, run as a user. What is in the way goes to standard error."""

from gpuhealth.containers import settings
from gpuhealth.containers.runtime import api
from gpuhealth.core import config

if __name__ == "__main__":
    raise SystemExit(api.probe(settings.load(config.load())))

from numpy import *  # noqa: F403

__array_api_version__: str

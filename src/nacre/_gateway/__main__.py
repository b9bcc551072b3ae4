"""The per-user gateway, as the SDK starts it."""

import os
import sys

from nacre._api.local import gateway_folder
from nacre._drivers.native.process import unfit
from nacre._gateway.errors import SetupError
from nacre._gateway.serve import serve
from nacre._gateway.storage import without_settings

if __name__ == "__main__":
    if reason := unfit():
        sys.exit(reason)
    try:
        folder = gateway_folder(os.environ)
        serve(without_settings(folder), folder)
    except (SetupError, OSError) as error:
        sys.exit(str(error))
    os._exit(0)

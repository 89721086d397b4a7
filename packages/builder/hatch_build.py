"""Loads the build hook of agentskit-web: from its copy in an sdist, or else from the clone."""

import runpy
from pathlib import Path

_SDIST_COPY = Path(__file__).with_name("bundle_hook.py")
_HOOK_PATH = _SDIST_COPY if _SDIST_COPY.is_file() else _SDIST_COPY.parents[1] / "web/hatch_build.py"

BundleHook = runpy.run_path(str(_HOOK_PATH))["BundleHook"]

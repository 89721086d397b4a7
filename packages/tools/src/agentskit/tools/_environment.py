"""What a program that a tool starts may see of our environment."""

import os

# A list of what is harmless, because secrets go by any name: DATABASE_URL, for one.
_SHARED = {
    *["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR"],
    *["VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOPATH", "CARGO_HOME", "RUSTUP_HOME"],
    *["SSL_CERT_FILE", "SSL_CERT_DIR", "LD_LIBRARY_PATH", "LC_ALL", "LC_CTYPE"],
    *["SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERPROFILE"],
    *["APPDATA", "LOCALAPPDATA", "PROGRAMFILES"],
}


def harmless_environment() -> dict[str, str]:
    """The variables that programs need in order to work, and that hold no credentials."""
    return {name: value for name, value in os.environ.items() if name.upper() in _SHARED}

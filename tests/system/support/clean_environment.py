"""The environment variables that every program under test starts from."""

from typing import Mapping

# With these, a test's daemon would talk to the service manager that started the run, or take its sockets.
SERVICE_MANAGER_PREFIXES = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_", "JOURNAL_STREAM", "STATE_DIRECTORY",
                            "RUNTIME_DIRECTORY", "INVOCATION_ID")

# Sanitizers cannot run under a limit on address space, so they end a process that grows past this.
RSS_CAP_MIB = 2048

SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": f"hard_rss_limit_mb={RSS_CAP_MIB}",
    # TSan would sleep for a second at each exit that finds the log's thread still lingering.
    "TSAN_OPTIONS": f"hard_rss_limit_mb={RSS_CAP_MIB}:halt_on_error=1:atexit_sleep_ms=20",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
}


def clean_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """Returns `inherited` without the service manager's variables, and with SANITIZER_OPTIONS. Inherited
    sanitizer options are placed last, so they override ours."""
    variables = {name: value for name, value in inherited.items()
                 if not name.startswith(SERVICE_MANAGER_PREFIXES)}
    # Unbuffered Python writes a line and its newline separately, so other output could come between them.
    variables.pop("PYTHONUNBUFFERED", None)
    for name, options in SANITIZER_OPTIONS.items():
        variables[name] = f"{options}:{inherited.get(name, '')}".rstrip(":")
    return variables

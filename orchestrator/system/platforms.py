"""Says whether orchestrator can run on this system at all."""


def platform_problem() -> str | None:
    try:
        import fcntl  # noqa: F401
    except ImportError:
        return "orchestrator needs Linux or macOS. On Windows, install and run it inside WSL."
    return None

"""This machine: processes, the reaper, the sandbox, locks, secrets, cores, files and disks."""

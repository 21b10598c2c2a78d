"""Living with the operating system: threads, signals, forks, locks on files, and limits on memory and cores."""

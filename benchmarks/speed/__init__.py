"""Each job, timed beside what a user would otherwise do. Run it with `make bench`."""

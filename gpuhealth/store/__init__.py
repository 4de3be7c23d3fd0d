"""What lasts from one run to the next: findings in one SQLite file, and a file for each job."""

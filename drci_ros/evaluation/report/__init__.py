"""Self-contained HTML reports: the benchmark page, and the parts that the replay page shares."""

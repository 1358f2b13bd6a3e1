import re


def parse_bench_tables(output):
    """The rows of each table that `drci bench` printed, by the first word of its title."""
    tables = {}
    for text in output.strip().split("\n\n"):
        title, *lines = text.splitlines()
        headings, *rows = (re.split(" {2,}", line) for line in lines)
        tables[title.partition(":")[0]] = [dict(zip(headings, row, strict=True)) for row in rows]
    return tables

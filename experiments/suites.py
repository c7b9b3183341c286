SUITES = {"table2": []}

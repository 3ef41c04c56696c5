"""The one reader of users' files: CSV, TSV, workbooks and Parquet."""

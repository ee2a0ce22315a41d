"""Tables that pyarrow reads: Parquet, Arrow IPC, and Hugging Face dataset directories."""

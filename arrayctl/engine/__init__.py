"""Executes plans: staging, worker threads, executors, output transactions and reports."""

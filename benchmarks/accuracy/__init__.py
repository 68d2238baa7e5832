"""The accuracy benchmark: `python -m benchmarks.accuracy DATA_FOLDER`."""

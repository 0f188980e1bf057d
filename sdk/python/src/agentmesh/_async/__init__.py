"""The client's requests. The package _async is the source, and _sync is generated from it, except for runtime.py."""

"""Helpers that the tests share. tests/conftest.py turns them into fixtures."""

"""Readers of symbol files, params files and attribute strings."""

"""Thin wire structs: only the fields that Moorage reads are ever decoded."""

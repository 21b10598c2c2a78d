"""Writing tables of names and numbers as text, quickly."""

from gpukern.tables.columns import Column, Decimals, Texts, name_cells, write_header, write_rows

__all__ = ["Column", "Decimals", "Texts", "name_cells", "write_header", "write_rows"]

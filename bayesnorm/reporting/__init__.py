"""Reports for auditors: one self-contained HTML page, and the same content as JSON."""

"""Protocols, benchmark runs, searches, tables and plots. Each name loads on first use."""

from rfzoo.lazy import on_first_use

_HOMES = {
    "Benchmark": "benchmark",
    "Entry": "entries",
    "export_rows": "exchange",
    "load_protocol": "protocols",
    "protocol_names": "protocols",
    "read_records": "records",
    "score_predictions": "exchange",
    "write_report": "report.files",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)

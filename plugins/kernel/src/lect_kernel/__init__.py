"""The kernel language of lect, with fusion and buffer planning."""

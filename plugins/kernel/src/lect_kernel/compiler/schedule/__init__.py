"""The pass `schedule`, and the parts that a target builds its schedules of formulas from."""

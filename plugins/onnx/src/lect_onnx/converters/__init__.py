"""The converters, by family. `importing.registry` loads every module here, and says their form."""

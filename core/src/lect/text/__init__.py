"""The text form of the IR, which is MLIR's."""
